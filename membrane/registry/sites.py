"""Positions in the user's code, kept as text so that they hold no frame alive."""

from __future__ import annotations

import os
import sys
from types import CodeType, FrameType

from .formatting import printable
from .frames import LAUNCHER, LIBRARY, STANDARD, USER, cell_name, ignoring, roles, skipped_files

Position = tuple[str, int, str]  # file, line and function
# Innermost first: those of a library that the user's code has called, then the user's own.
RawSite = tuple[Position, ...]

HOW_TO_DEBUG = "call membrane.debug(), set MEMBRANE_DEBUG=1 or use `membrane run`"
KERNEL_SOURCE = "<kernel source>"  # stands for the file of a kernel's line that cannot be placed

_depth = 4  # of the user's frames: enough to see past a few shared helpers
_library_depth = 1
_MOST_CACHED = 20_000  # generated code could otherwise grow the cache without end
_INLINE = frozenset({"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>", "<lambda>"})


# Keyed by code identity and offset, since line numbers are slow to compute. The value holds the
# code objects so that their ids stay theirs.
_sites: dict[tuple[int, ...], tuple[RawSite, list[CodeType]]] = {}


def set_depth(frames: int) -> None:
    """From now on record this many of the user's frames, and as many of a library's."""
    global _depth, _library_depth
    _depth = _library_depth = frames
    _sites.clear()


def capture(skip: int = 1) -> RawSite:
    """Return where the program is.

    The first `skip` frames, this one among them, are known to be membrane's.
    """
    try:
        frame: FrameType | None = sys._getframe(skip)
    except ValueError:  # called straight from C
        return ()
    key: tuple[int, ...] = ()
    left = left_of_library = _depth
    while frame is not None:
        if frame.f_code.co_filename not in skipped_files:
            code = frame.f_code
            role = roles[code.co_filename]
            if role == USER:
                key += (id(code), frame.f_lasti)
                left_of_library = 0
                if code.co_name not in _INLINE and not (left := left - 1):
                    break
            elif role == LAUNCHER:
                break
            elif role == LIBRARY and left_of_library:
                key += (id(code), frame.f_lasti)
                left_of_library -= 1
        frame = frame.f_back
    if found := _sites.get(key):
        return found[0]
    site, codes = _read(sys._getframe(skip))
    if key and len(_sites) < _MOST_CACHED:
        _sites[key] = site, codes
    return site


def of_frame(frame: FrameType | None) -> RawSite:
    """Return where a thread is, given its innermost frame."""
    return _read(frame)[0]


def _read(frame: FrameType | None) -> tuple[RawSite, list[CodeType]]:
    found: dict[int, list[Position]] = {USER: [], LIBRARY: [], STANDARD: []}
    own, codes = found[USER], []
    while frame and (role := roles[frame.f_code.co_filename]) != LAUNCHER:
        code = frame.f_code
        if role == USER or (role in found and not own):
            codes.append(code)
            _add(found[role], (code.co_filename, frame.f_lineno or 0, code.co_name))
        frame = frame.f_back
    if not own:
        return tuple((found[LIBRARY] or found[STANDARD])[:_depth]), codes
    return (*found[LIBRARY][:_library_depth], *own[:_depth]), codes


def _add(positions: list[Position], caller: Position) -> None:
    """Make one position of a comprehension, or a lambda, and the line that it stands in."""
    if positions and positions[-1][2] in _INLINE and positions[-1][0] == caller[0]:
        file, line, name = positions[-1]
        if line == caller[1] or name.endswith("comp>"):
            positions[-1] = file, line, caller[2]
            return
    positions.append(caller)


def split(site: RawSite) -> tuple[RawSite, RawSite]:
    """Return a site's library frames and the user's. With none of the latter, all count as such."""
    at = next((at for at, (file, _, _) in enumerate(site) if roles[file] == USER), 0)
    return site[:at], site[at:]


def current_line() -> RawSite:
    return split(capture(2))[1][:1]


def format_site(site: RawSite) -> str:
    """Return a site on one line, such as ``solver.py:12, called from main.py:30``."""
    frames = (format_frame(file, line) for file, line, _ in split(site)[1])
    return ", called from ".join(frames) or "an unknown place"


def format_frame(file: str, line: int) -> str:
    return f"{cell_name(file) or printable(os.path.basename(file))}:{line}"


def format_path(file: str) -> str:
    """Name a file so that an editor can open it from the current folder."""
    cell = cell_name(file)
    with ignoring(OSError):  # that folder has been removed
        file = file.removeprefix(os.path.join(os.getcwd(), ""))
    return cell or printable(file)
