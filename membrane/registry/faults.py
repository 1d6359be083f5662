"""The log of the errors that membrane has raised."""

from __future__ import annotations

from collections import deque

from .sites import RawSite

# Error name, message, site and time: text only, since an exception holds its frames.
recent: deque[tuple[str, str, RawSite, float]] = deque(maxlen=100)
