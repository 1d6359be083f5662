"""Find the Python code and the files in which a build's source may have been written.

Files are looked for on the disk, near the code that made the build. An audit hook could tell which
were really read. But it cannot be removed, and is called for each ``id`` too, which more than
doubles the time of ``copy.deepcopy`` and of a heap scan.
"""

from __future__ import annotations

import linecache
import os
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..boundary.callers import BuildStack
from ..registry.frames import LIBRARY, PYOPENCL, USER, cell_numbers, ignoring, roles
from .fragments import Fragment, literals_in, of_file

_MAY_HAVE_KERNEL = re.compile(r"""pyopencl|;[ \t]*(\n|\\n|["'])""")
_KERNEL_FILE = re.compile(r"\.(cl|clh|ocl|opencl|h|mako)(\.|$)", re.IGNORECASE)
_PATH = re.compile(r"[^\n;\0]{1,300}")
_MOST_ENTRIES = 5000  # that are listed under one folder
_LARGEST_FILE = 2 << 20  # bytes


class Likelihood(NamedTuple):
    """What speaks for one of several fragments with the same text. The first field weighs most."""

    is_on_calling_line: bool = False
    naming: int = 0  # 2 for a file whose name the program has, and 1 for one whose stem it has
    is_in_calling_function: bool = False
    cell: int = 0  # a cell that is run again replaces what it had defined
    nearness: int = 0  # less than zero for a file in folders that the program does not name


class Candidate(NamedTuple):
    fragment: Fragment
    role: int  # whose it is, as in `registry.frames`
    likelihood: Likelihood
    # It is a file that the program does not name, or it matches only if words were replaced.
    is_guess: bool = False


def candidates(stack: BuildStack) -> list[Candidate]:
    """Return the literals of each file in their order, and then the other files."""
    on_stack = dict.fromkeys(code.co_filename for code, _ in stack.frames)
    modules = (_file_of(module) for module in sys.modules.copy().values())
    cells, found = cell_numbers(), []
    for file in dict.fromkeys([*on_stack, *cells, *(f for f in modules if f and roles[f] == USER)]):
        if file not in cells and not os.path.isfile(file):
            continue
        linecache.checkcache(file)
        text = "".join(linecache.getlines(file))
        if file in on_stack or _MAY_HAVE_KERNEL.search(text):
            for each in literals_in(file, text):
                likelihood = _likelihood(each, stack)._replace(cell=cells.get(file, 0))
                found.append(Candidate(each, roles[file], likelihood))
    texts = (each.fragment.text for each in found if each.role != PYOPENCL)
    paths = {text for text in (*texts, *map(str, sys.argv[1:])) if _PATH.fullmatch(text)}
    code = [file for file in on_stack if roles[file] != PYOPENCL and os.path.isfile(file)]
    return [*found, *_files({stack.folder, *map(_folder_of, code)}, paths)]


def _file_of(module: object) -> str:
    """A module that is loaded lazily would be run by any other way to ask."""
    with ignoring(AttributeError):
        file = object.__getattribute__(module, "__file__")
        return file if type(file) is str and file.endswith(".py") else ""
    return ""


def _likelihood(literal: Fragment, stack: BuildStack) -> Likelihood:
    frames = [(code, line) for code, line in stack.frames if code.co_filename == literal.file]
    if not frames:
        return Likelihood()
    first, last = literal.line_at(literal.parts[0].start), literal.line_at(literal.parts[-1].stop)
    functions = (code for code, _ in frames if code.co_name != "<module>")
    return Likelihood(
        is_on_calling_line=any(first <= line <= last for _, line in frames),
        is_in_calling_function=any(
            code.co_firstlineno <= first <= max(line or 0 for _, _, line in code.co_lines())
            for code in functions
        ),
    )


def _folder_of(file: str) -> str:
    """Return that of its outermost package, or else its own."""
    folder = Path(file).absolute().parent
    while os.path.isfile(folder.parent / "__init__.py") and folder != folder.parent:
        folder = folder.parent
    return str(folder)


def _files(roots: set[str], paths: set[str]) -> Iterator[Candidate]:
    """`paths` are the program's texts that could be a path, or a part of one."""
    names = {name for path in paths for name in re.split(r"[\\/:=]", path)}
    bases = {*roots, *map(os.path.dirname, roots)}
    named = {os.path.join(b, path) for b in bases for path in paths if re.search(r"\w", path)}
    nearness: dict[str, int] = {}
    for root in (*roots, *filter(os.path.exists, named)):
        for file in _under(root):
            if _KERNEL_FILE.search(name := os.path.basename(file)) or name in names:
                folders = Path(file).relative_to(root).parts[:-1]
                near, real = -len(set(folders) - names), os.path.realpath(file)
                nearness[real] = max(near, nearness.get(real, near))
    for file, near in sorted(nearness.items()):
        path = Path(file)
        with ignoring(OSError):
            if path.suffix != ".py" and path.is_file() and path.stat().st_size <= _LARGEST_FILE:
                naming = 2 if path.name in names else int(path.stem in names)
                fragment = of_file(file, path.read_text("utf-8-sig", "replace"))
                role = LIBRARY if roles[file] == LIBRARY else USER
                yield Candidate(
                    fragment, role, Likelihood(naming=naming, nearness=near), not naming
                )


def _under(root: str) -> Iterable[str]:
    return islice(_breadth_first(root), _MOST_ENTRIES) if os.path.isdir(root) else [root]


def _breadth_first(root: str) -> Iterator[str]:
    """Hidden folders and installed packages are left out."""
    folders = deque([root])
    while folders:
        with ignoring(OSError), os.scandir(folders.popleft()) as entries:
            for entry in islice(entries, _MOST_ENTRIES // 5):  # one folder of data must leave room
                if not (entry.name.startswith((".", "__")) or entry.name.endswith("-packages")):
                    yield entry.path
                    if entry.is_dir():
                        folders.append(entry.path)
