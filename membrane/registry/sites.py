"""Positions in the user's code, kept as text so that they hold no frame alive."""

from __future__ import annotations

import os
import sys
import sysconfig
from importlib.util import find_spec
from types import CodeType, FrameType

from .formatting import printable

Site = tuple[tuple[str, int], ...]  # file and line, innermost first

DEPTH = 4  # enough to see past a few shared helpers
_MOST_CACHED = 20_000  # generated code could otherwise grow the cache without end

USER, LIBRARY, PYOPENCL, MEMBRANE, LAUNCHER = range(5)  # USER is false

_MEMBRANE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PYOPENCL = os.path.dirname(getattr(find_spec("pyopencl"), "origin", "")) + os.sep
_STDLIB = os.path.dirname(os.__file__) + os.sep


class _Roles(dict[str, int]):
    """Whose code a file is."""

    def __missing__(self, file: str) -> int:
        if file == _MEMBRANE + "launcher.py":
            role = LAUNCHER
        elif file.startswith(_MEMBRANE):
            role = MEMBRANE
        elif file.startswith(_PYOPENCL) or "pyopencl invoker" in file:
            role = PYOPENCL
        elif (
            file.startswith(("<frozen", _STDLIB))
            or "site-packages" in file
            or "dist-packages" in file
            or os.path.dirname(file) == sysconfig.get_path("scripts")
        ):
            role = LIBRARY
        else:
            role = USER
        self[file] = role
        return role


roles = _Roles()

# Keyed by code identity and offset, since line numbers are slow to compute. The value holds the
# code objects so that their ids stay theirs.
_sites: dict[tuple[int, ...], tuple[Site, list[CodeType]]] = {}


def capture(skip: int = 1) -> Site:
    """Return the user's innermost frames, or a library's if the stack has none of the user's.

    The first `skip` frames, this one among them, are known to be membrane's.
    """
    try:
        frame: FrameType | None = sys._getframe(skip)
    except ValueError:  # called straight from C
        return ()
    key: tuple[int, ...] = ()
    left = DEPTH
    while frame is not None:
        code = frame.f_code
        role = roles[code.co_filename]
        if not role:
            key += (id(code), frame.f_lasti)
            left -= 1
            if not left:
                break
        elif role == LAUNCHER:
            break
        frame = frame.f_back
    if key in _sites:
        return _sites[key][0]
    found = _frames_of(USER, skip + 1) or _frames_of(LIBRARY, skip + 1)
    site = tuple((f.f_code.co_filename, f.f_lineno or 0) for f in found)
    if key and len(_sites) < _MOST_CACHED:
        _sites[key] = site, [f.f_code for f in found]
    return site


def _frames_of(wanted: int, skip: int) -> list[FrameType]:
    found: list[FrameType] = []
    frame: FrameType | None = sys._getframe(skip)
    while frame and len(found) < DEPTH and (role := roles[frame.f_code.co_filename]) != LAUNCHER:
        if role == wanted:
            found.append(frame)
        frame = frame.f_back
    return found


def entry_point() -> str | None:
    """Name the Python function of pyopencl that the user called, if one is running."""
    name = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and roles[frame.f_code.co_filename] in (PYOPENCL, MEMBRANE):
        code = frame.f_code
        if code.co_filename.startswith(_PYOPENCL) and "<locals>" not in _qualname(code):
            name = _qualname(code)
        frame = frame.f_back
    return name


def _qualname(code: CodeType) -> str:
    return getattr(code, "co_qualname", code.co_name)


def is_our_own(error: BaseException) -> bool:
    """Tell an error in membrane's own code from one that a signal handler raised there."""
    traceback = error.__traceback__
    while traceback is not None and traceback.tb_next is not None:
        traceback = traceback.tb_next
    module = traceback and traceback.tb_frame.f_globals.get("__name__")
    return str(module).partition(".")[0] in ("membrane", "numpy")


def filling_cache() -> bool:
    """Tell whether a memoizing decorator of pyopencl or pytools is computing a value."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name in ("wrapper", "new_nested_func", "new_inner") and (
            frame.f_globals.get("__name__") in ("pyopencl.tools", "pytools")
        ):
            return True
        frame = frame.f_back
    return False


def calling_library() -> str:
    """Name the installed package that the user's code has called and that is calling pyopencl."""
    name = ""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (role := roles[frame.f_code.co_filename]) not in (USER, LAUNCHER):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if role == LIBRARY and package != "pytools" and package not in sys.stdlib_module_names:
            name = package
        frame = frame.f_back
    return name


def format_frame(file: str, line: int) -> str:
    return f"{printable(os.path.basename(file))}:{line}"


def format_site(site: Site) -> str:
    """Return a site on one line, such as ``solver.py:12, called from main.py:30``."""
    return ", called from ".join(format_frame(*frame) for frame in site) or "an unknown place"
