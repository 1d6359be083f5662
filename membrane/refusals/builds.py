"""Print a build's first errors as a compiler would, at the lines where they were written."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ..boundary.build_inputs import as_written, text_of
from ..boundary.callers import BuildStack
from ..registry.formatting import counted, printable
from ..registry.frames import ignoring
from ..registry.sites import KERNEL_SOURCE, format_path
from ..sourcemap.build_log import Diagnostic, LogPosition, diagnostics, in_characters
from ..sourcemap.matching import WrittenAt, lines_of, map_of
from .refusal import Refusal

_MOST = 3
_WIDEST = 160  # characters of a line that are shown


def unknown_cpu(refusal: Refusal) -> str | None:
    if "source" not in refusal.arguments or "unknown target CPU" not in refusal.message:
        return None
    return (
        "membrane: this driver's compiler is too old for this CPU, as the PoCL wheel's is for "
        "recent ones. Install a current PoCL (from conda-forge, or your system's packages) or "
        "Intel's CPU runtime. `membrane doctor` says which of your drivers work."
    )


def first_errors(refusal: Refusal) -> str | None:
    source, stack = text_of(refusal["source"]), BuildStack()
    log = refusal.get("log", refusal.message)
    errors = [each for each in diagnostics(log, source) if each.kind == "error"]
    shown: dict[object, str] = {}  # each device, and each use of a macro, repeats an error
    for error in errors:
        first, *macro = _places(error, source, stack)
        message = as_written(error.message, source)
        lines = [*_quoted(first, f"error: {message}")]
        lines += (line for each in macro for line in _quoted(each, "note: in this macro"))
        shown.setdefault((first, message), "\n".join(map(printable, lines)))
    texts = [*shown.values()]
    if more := texts[_MOST:]:
        texts[_MOST:] = [f"The log above has {counted(len(more), 'more error')}."]
    return "\n" + "\n".join(texts) if texts else None


def _places(error: Diagnostic, source: str, stack: BuildStack) -> list[WrittenAt]:
    """Return where it is, and perhaps the macro. A snippet is often a macro in pyopencl's text."""
    position, lines = error.position, lines_of(source)
    if not position.file and position.line > len(lines):  # as for a brace that is never closed
        end = lines_of(source.rstrip())
        position = next(iter(error.notes), LogPosition("", len(end), len(end[-1].encode()) + 1))
    # A driver makes built-in functions of macros, in headers that it names by their full paths.
    macros = [each for each in error.macros if not Path(each.file).is_absolute()]
    places = [_place(each, source, stack) for each in (position, *macros[-1:])]
    placed = {
        each[:2]: each for each in reversed(places) if each.text and each.file != KERNEL_SOURCE
    }
    return [*reversed(placed.values())] or places[:1]


def _place(position: LogPosition, source: str, stack: BuildStack) -> WrittenAt:
    file, line, column = position
    text = "" if file else source
    with ignoring(OSError, ValueError):
        if file and Path(file).is_file():
            file, text = str(Path(file).absolute()), Path(file).read_text("utf-8", "replace")
    text = "".join(lines_of(text)[line - 1 : line])
    if text:
        column = in_characters(column, text)
    found = None if file else map_of(source, stack).origin(line, column)
    return found or WrittenAt(file or KERNEL_SOURCE, line, column, text)


def _quoted(at: WrittenAt, message: str) -> Iterator[str]:
    yield f"{format_path(at.file)}:{at.line}:{at.column}: {message}"
    if at.text:
        start = max(at.column - 1 - _WIDEST // 2, 0) if len(at.text) > _WIDEST else 0
        before, whole = at.text[start : at.column - 1], at.text[start : start + _WIDEST]
        yield f"{at.line:5} | {whole.expandtabs(4).rstrip()}"
        yield f"{'':{len(f'{at.line:5}')}} | {' ' * len(printable(before.expandtabs(4)))}^"
