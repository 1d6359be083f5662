"""Tell the type of what the host has written through a map.

The map has a type, but the host may fill it through a NumPy view of another, which leaves no trace.
So the bytes have to bear the map's type out: they make everyday numbers only in the right one.
"""

from __future__ import annotations

import linecache
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .contents import number_of
from .shadow import Content

_MOST_WORDS, _FEWEST_WORDS = 1024, 2  # of 8 bytes that are not all zeros
_CLEAR_SHARE = 0.8
_NEAR = 20  # lines, from that of the map
_ZERO = re.compile(r"0\.?0?\s*(#|$)")
_VIEW = re.compile(r"\b(view|frombuffer|ndarray|cast)\(|\.dtype = ")


def likelier_type(
    data: NDArray[np.uint8], content: Content, other: np.dtype[Any]
) -> np.dtype[Any] | None:
    """Return the map's number type or the `other`, or None if the data could be of either."""
    own, words = number_of(content.dtype), data[: len(data) & ~7].view(np.uint64)
    words = words[words != 0][:_MOST_WORDS]
    if own is None or len(words) < _FEWEST_WORDS:
        return None
    # Two everyday floats also make an everyday double, but the halves of a double are no such pair.
    for number in sorted((own, other), key=lambda each: each.itemsize):
        if _is_everyday(words.view(number)).mean() >= _CLEAR_SHARE:
            # Floats of which every other is zero have the very bytes of round doubles.
            is_ambiguous = number.kind == "f" and (words.view(np.uint32) == 0).mean() > 0.1
            return None if number is own and is_ambiguous and not _is_stored(content) else number
    return None


def _is_everyday(values: NDArray[Any]) -> NDArray[np.bool_]:
    """The bits of a float make a large integer, and those of a small integer a tiny float."""
    with np.errstate(all="ignore"):
        sizes = np.abs(values.astype(float))
    if values.dtype.kind == "f":
        return np.asarray((sizes > 1e-9) & (sizes < 1e9))
    return np.asarray((sizes > 0) & (sizes < 2.0 ** (6 * values.dtype.itemsize)))


def _is_stored(content: Content) -> bool:
    """Tell whether the lines from the map on store data straight into it, and make no view."""
    if not content.origin:
        return False
    file, line, _ = content.origin[0]
    text = "".join(linecache.getlines(file)[line - 1 :][:_NEAR])
    named = re.match(r"\s*(\w+)[\w, ]*= ", text)
    target = rf"\b{named[1]}" if named else r"\)\[0\]"
    values = re.findall(rf"{target}\[.*?\] = (.*)", text)
    has_data = any(not _ZERO.match(each) for each in values)
    return has_data and not _VIEW.search(text)
