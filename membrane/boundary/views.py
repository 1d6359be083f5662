"""NumPy views of OpenCL memory, rebuilt so that their ``base`` is ours and keeps them valid."""

from __future__ import annotations

import threading
import weakref
from typing import Any

import numpy as np

# NumPy finds the description in an attribute of the base, which two threads must not set at once.
_describing = threading.RLock()


def rebased(array: Any, base: Any, keep: object = None) -> Any:
    """Return an array like `array` whose base is `base`, and that holds `keep` while it lives."""
    interface = dict(array.__array_interface__)
    if array.dtype.kind == "V":
        interface["descr"] = array.dtype  # the list form loses alignment and padding
    attributes = vars(base)
    with _describing:
        earlier = attributes.get("__array_interface__")
        attributes["__array_interface__"] = interface
        try:
            view = np.asarray(base)
        finally:
            if earlier is None:
                del attributes["__array_interface__"]
            else:
                attributes["__array_interface__"] = earlier
    if keep is not None:
        weakref.finalize(view, id, keep).atexit = False
    return view
