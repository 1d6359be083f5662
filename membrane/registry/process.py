"""The state of the process, as far as it forbids freeing things."""

from __future__ import annotations

import numpy as np

forked = False  # this is a child of a process that had used OpenCL
exiting = False

# The collector does not look into arrays, so this cycle lasts even through interpreter shutdown.
_forever: list[object] = []
_cell = np.empty(1, object)
_cell[0] = _forever
_forever.append(_cell)

keep_forever = _forever.append
