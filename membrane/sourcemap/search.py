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
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from ..boundary.callers import BuildStack
from ..registry.frames import LIBRARY, PYOPENCL, USER, cell_numbers, ignoring, roles
from .fragments import Fragment, literals_in, of_file

_MAY_HAVE_KERNEL = re.compile(r"""pyopencl|;[ \t]*(\n|\\n|["'])""")
_KERNEL_FILE = re.compile(r"\.(cl|clh|ocl|opencl|mako)(\.|$)", re.IGNORECASE)
# On Windows a comment, with its two slashes, would be looked for on the network.
_PATH = re.compile(r"(?![\\/]{2})(?=.*\w)[^\n;\0]{1,300}")
_SEPARATOR = re.compile(r"[\\/:=]")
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
    is_on_stack: bool = False  # its file was, at the build
    # It is a file that the program does not name, or it matches only if words were replaced.
    is_guess: bool = False


def candidates(stack: BuildStack) -> list[Candidate]:
    """Return the literals of each file in their order, and then the other files."""
    on_stack = dict.fromkeys(code.co_filename for code, _ in stack.frames)
    modules = (_file_of(module) for module in sys.modules.copy().values())
    cells, found = cell_numbers(), list[Candidate]()
    for file in dict.fromkeys([*on_stack, *cells, *(f for f in modules if f and roles[f] == USER)]):
        if file not in cells and not os.path.isfile(file):
            continue
        linecache.checkcache(file)
        text = "".join(linecache.getlines(file))
        if file in on_stack or _MAY_HAVE_KERNEL.search(text):
            found += _literals(file, text, stack, cells.get(file, 0))
    code = [file for file in on_stack if roles[file] != PYOPENCL and os.path.isfile(file)]
    return [*found, *_files({stack.folder, *map(_folder_of, code)}, _Names(found))]


def _file_of(module: object) -> str:
    """A module that is loaded lazily would be run by any other way to ask."""
    with ignoring(AttributeError):
        file = object.__getattribute__(module, "__file__")
        return file if type(file) is str and file.endswith(".py") else ""
    return ""


def _literals(file: str, text: str, stack: BuildStack, cell: int) -> Iterator[Candidate]:
    frames = [(code, line) for code, line in stack.frames if code.co_filename == file]
    functions = [
        range(code.co_firstlineno, max(line or 0 for _, _, line in code.co_lines()) + 1)
        for code, _ in frames
        if code.co_name != "<module>"
    ]
    for each in literals_in(file, text):
        likelihood = Likelihood(
            is_on_calling_line=any(line in each.lines for _, line in frames),
            is_in_calling_function=any(each.lines.start in lines for lines in functions),
            cell=cell,
        )
        yield Candidate(each, roles[file], likelihood, bool(frames))


def _folder_of(file: str) -> str:
    """Return that of its outermost package, or else its own."""
    folder = Path(file).absolute().parent
    while os.path.isfile(folder.parent / "__init__.py") and folder != folder.parent:
        folder = folder.parent
    return str(folder)


class _Names:
    """The program's strings that could be a path, or a part of one."""

    def __init__(self, literals: list[Candidate]) -> None:
        self.paths = set(filter(_PATH.fullmatch, map(str, sys.argv[1:])))  # and those on the stack
        self._by_file: dict[str, set[str]] = defaultdict(set)
        for each in literals:
            if each.role != PYOPENCL and _PATH.fullmatch(text := each.fragment.text):
                self._by_file[each.fragment.file].update(_SEPARATOR.split(text))
                if each.is_on_stack:
                    self.paths.add(text)
        self._of_paths = {name for path in self.paths for name in _SEPARATOR.split(path)}
        self.all = self._of_paths.union(*self._by_file.values())

    def beside(self, name: str) -> set[str]:
        """Return those of the stack, and of each module that has `name`."""
        return self._of_paths.union(*(each for each in self._by_file.values() if name in each))


def _files(roots: set[str], names: _Names) -> Iterator[Candidate]:
    bases = {*roots, *map(os.path.dirname, roots)}
    named = {os.path.join(base, path) for base in bases for path in names.paths}
    nearness: dict[str, int] = {}
    for root in {*roots, *map(os.path.normpath, filter(os.path.exists, named))}:
        for file in _under(root):
            name = os.path.basename(file)
            if (_KERNEL_FILE.search(name) or name in names.all) and _may_be_source(file):
                folders = set(Path(file).relative_to(root).parts[:-1]) - names.beside(name)
                real = os.path.realpath(file)
                nearness[real] = max(-len(folders), nearness.get(real, -len(folders)))
    for file, near in sorted(nearness.items()):
        path = Path(file)
        naming = 2 if path.name in names.all else int(path.stem in names.all)
        with ignoring(OSError):
            fragment = of_file(file, path.read_text("utf-8-sig", "replace"))
            role = LIBRARY if roles[file] == LIBRARY else USER
            likelihood = Likelihood(naming=naming, nearness=near)
            yield Candidate(fragment, role, likelihood, is_guess=not naming)


def _may_be_source(file: str) -> bool:
    """A pipe or a file of the system's, whose size is 0, could block whoever reads it."""
    with ignoring(OSError):
        is_plain = os.path.isfile(file) and not file.endswith(".py")
        return is_plain and 0 < os.path.getsize(file) <= _LARGEST_FILE
    return False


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
