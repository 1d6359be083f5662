"""Positions in the user's code, kept as text so that they hold no frame alive."""

from __future__ import annotations

import os
import sys
import sysconfig
from importlib.util import find_spec
from types import CodeType, FrameType, TracebackType

from .cells import cell_name
from .formatting import printable

Position = tuple[str, int, str]  # file, line and function
# Innermost first: those of a library that the user's code has called, then the user's own.
Site = tuple[Position, ...]

_depth = 4  # of the user's frames: enough to see past a few shared helpers
_library_depth = 1
_MOST_CACHED = 20_000  # generated code could otherwise grow the cache without end
_INLINE = frozenset({"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>", "<lambda>"})

USER, LIBRARY, LAUNCHER, STANDARD, PYOPENCL, MEMBRANE = range(6)

_MEMBRANE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PYOPENCL = os.path.dirname(getattr(find_spec("pyopencl"), "origin", "")) + os.sep
_STDLIB = os.path.dirname(os.__file__) + os.sep
# A site ends at these. Beyond the last lies the start-up of a worker, or its parent's stack.
_LAUNCHERS = (
    os.path.join(_MEMBRANE, "running", "launcher.py"),
    os.path.join(_MEMBRANE, "frontends", "notebook.py"),
    os.path.join(_STDLIB, "multiprocessing", "process.py"),
)


class _Roles(dict[str, int]):
    """Whose code a file is."""

    def __missing__(self, file: str) -> int:
        if file in _LAUNCHERS:
            role = LAUNCHER
        elif file.startswith(_MEMBRANE):
            role = MEMBRANE
        elif file.startswith(_PYOPENCL) or "pyopencl invoker" in file:
            role = PYOPENCL
        elif "site-packages" in file or "dist-packages" in file:
            role = STANDARD if f"{os.sep}pytools{os.sep}" in file else LIBRARY
        elif file.startswith(("<frozen", _STDLIB, sysconfig.get_path("scripts") + os.sep)):
            role = STANDARD
        else:
            role = USER
        if role in (STANDARD, PYOPENCL, MEMBRANE):
            _passed.add(file)
        self[file] = role
        return role


roles = _Roles()
_passed: set[str] = set()  # the files that `capture` passes over; faster to ask than `roles`

# Keyed by code identity and offset, since line numbers are slow to compute. The value holds the
# code objects so that their ids stay theirs.
_sites: dict[tuple[int, ...], tuple[Site, list[CodeType]]] = {}


def set_depth(frames: int) -> None:
    """From now on record this many of the user's frames, and as many of a library's."""
    global _depth, _library_depth
    _depth = _library_depth = frames
    _sites.clear()


def capture(skip: int = 1) -> Site:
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
        if frame.f_code.co_filename not in _passed:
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
    site, codes = _read(skip + 1)
    if key and len(_sites) < _MOST_CACHED:
        _sites[key] = site, codes
    return site


def _read(skip: int) -> tuple[Site, list[CodeType]]:
    found: dict[int, list[Position]] = {USER: [], LIBRARY: [], STANDARD: []}
    own, codes = found[USER], []
    frame: FrameType | None = sys._getframe(skip)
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


def split(site: Site) -> tuple[Site, Site]:
    """Return a site's library frames and the user's. With none of the latter, all count as such."""
    at = next((at for at, (file, _, _) in enumerate(site) if roles[file] == USER), 0)
    return site[:at], site[at:]


def current_line() -> Site:
    return split(capture(2))[1][:1]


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


class ignoring:  # named as contextlib's are, since it is used as they are
    """Suppress errors of membrane's own code, but not those that a signal handler raises there."""

    def __init__(self, *errors: type[Exception]) -> None:
        self._errors = errors

    def __enter__(self) -> None:
        pass

    def __exit__(self, cls: object, error: object, traceback: TracebackType | None) -> bool:
        if not isinstance(error, self._errors):
            return False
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
        if role == LIBRARY:
            name = str(frame.f_globals.get("__name__")).partition(".")[0]
        frame = frame.f_back
    return name


def format_frame(file: str, line: int) -> str:
    return f"{cell_name(file) or printable(os.path.basename(file))}:{line}"


def format_site(site: Site) -> str:
    """Return a site on one line, such as ``solver.py:12, called from main.py:30``."""
    frames = (format_frame(file, line) for file, line, _ in split(site)[1])
    return ", called from ".join(frames) or "an unknown place"
