"""Lines, tables and findings for the terminal."""

from __future__ import annotations

import io
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TextIO

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ..findings import phrases
from ..findings.finding import Finding, Group
from ..registry.formatting import counted, format_size, printable
from . import wording

Part = Text | Table | Padding

MOST = 10
_LINE_STYLES = {
    "headline": "bold",
    "detail": "",
    "holder": "cyan",
    "remedy": "green",
    "hint": "dim",
}
_UNWRAPPED = 10_000  # columns: in a file or a pipe a line stays whole


def plain(parts: Iterable[Part]) -> str:
    out = io.StringIO()
    console = Console(file=out, width=_UNWRAPPED, color_system=None, force_jupyter=False)
    for part in parts:
        console.print(part)
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())


def show(parts: Iterable[Part], stream: TextIO) -> None:
    if not stream.isatty():
        text = plain(parts) + "\n"
        encoding = stream.encoding or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
        return
    console = Console(file=stream, color_system=None if os.environ.get("NO_COLOR") else "auto")
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, Text))


def line(text: str = "", style: str = "") -> Text:
    # Text, since rich would read markup in a str.
    return Text(printable(text), style=style)


def table(
    header: Sequence[str], rows: Iterable[Sequence[str | list[str]]], right: Collection[int] = ()
) -> Table:
    table = Table(box=None, pad_edge=False, show_header=any(header), header_style="bold")
    for at, title in enumerate(header):
        table.add_column(title, justify="right" if at in right else "left", overflow="fold")
    for row in rows:
        cells = ([cell] if isinstance(cell, str) else cell for cell in row)
        table.add_row(*(Text("\n").join(map(line, cell)) for cell in cells))
    return table


def groups(
    found: Sequence[Group], most: int, sign: str = "", brief: bool = False
) -> Iterator[Part]:
    rows: list[Sequence[str | list[str]]] = [
        (
            wording.size(group.bytes, sign) if group.bytes else "",
            phrases.owners(group, sign),
            phrases.site_lines(group.site[: 1 if brief else None]),
        )
        for group in found[:most]
    ]
    rest = found[most:]
    if rest:
        size = wording.size(sum(group.bytes for group in rest), sign)
        rows.append((size, f"and {counted(len(rest), 'more site')}", ""))
    if brief and rows:
        yield Padding.indent(table(("", "", ""), rows, right=[0]), 2)
    elif rows:
        yield table(("Bytes", "Objects", "Created at"), rows, right=[0])


def finding(found: Finding, number: str = "", offers_pattern: bool = True) -> Iterator[Part]:
    for kind, text in phrases.lines(found, offers_pattern):
        yield line((number if kind == "headline" else "   ") + text, _LINE_STYLES[kind])


def numbered(found: Sequence[Finding], offers_pattern: bool = True) -> Iterator[Part]:
    for number, each in enumerate(found[:MOST], 1):
        yield from (line(), *finding(each, f"{number}. ", offers_pattern))
    if rest := found[MOST:]:
        size = format_size(sum(each.retained.bytes for each in rest))
        yield from (line(), line(f"... and {len(rest)} more, {size}."))
