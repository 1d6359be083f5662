"""Fragments: the string literals and the files from which a kernel's source may have been made.

A program indents, joins and formats them. So texts are compared without their white space, quotes
and escapes, and a template is cut into the fixed chunks between its placeholders.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from attrs import define

# Characters beyond ASCII go too, since the program may have read a file in another encoding.
_DROPPED = re.compile(r"""\\+[nrt]?|["'\s]|[^\x00-\x7f]""")
_KEPT = re.compile(f"{_DROPPED.pattern}|(.)")
# Python's own tokenizer splits an f-string in another way from release to release.
_LITERAL = re.compile(
    r"""#.*|(?:\b(?P<prefix>[rRbBuUfF]{1,2}))?(?P<quote>"{3}|'{3}|["'])"""
    r"(?P<body>(?:[^\\]|\\[\s\S])*?)(?P=quote)"
)
_MOST_WORDS = 60
_BETWEEN_PARTS = re.compile(r"(?:\s|\\\n|#.*\n)*")
# IPython keeps a cell that begins with a magic as one line, with the rest of it in a string.
_CELL_MAGIC = re.compile(r"get_ipython\(\)\.run_cell_magic(\((['\"].*['\"])\))\n*")
_REPLACING = re.compile(r"\.(replace|sub)\(\s*$")

# In a template's syntax, an `escape` is a doubled character, and a `control` line may leave out or
# repeat what follows it. Any other match is a placeholder.
_ESCAPED_BRACE = r"(?P<escape>\{\{|\}\})"
_F_STRING = _ESCAPED_BRACE + r"|\{(?:[^{}]|\{[^{}]*\})*\}"
_SYNTAXES = (
    r"(?P<escape>%%)|%(\(\w+\))?[-+#]?[\d.]*[sdiufgerx]",
    _ESCAPED_BRACE + r"|\{[\w.\[\]!:<>^+#-]*\}",
    # string.Template, Mako and Jinja. Programs that join files also take out their includes.
    r"(?P<escape>\$\$)|\$\{(?:[^{}]|\{[^{}]*\})*\}|\$\w+|\{\{.*?\}\}|@\w+@"
    r"|(?P<control>^[ \t]*(%|##|#[ \t]*include).*|</?%\w[^>]*>|<%[\s\S]*?%>|\{[%#].*?[%#]\})",
)


def squeezed(text: str) -> str:
    return _DROPPED.sub("", text)


class Chunk:
    """Some ranges of a text that follow each other in a source, as they are compared."""

    def __init__(self, whole: str, ranges: Sequence[tuple[int, int]]) -> None:
        self._whole, self._ranges = whole, ranges
        self.text = "".join(squeezed(whole[start:stop]) for start, stop in ranges)

    @cached_property
    def offsets(self) -> list[int]:
        """Of each character of `text`, in the whole."""
        found = (match for each in self._ranges for match in _KEPT.finditer(self._whole, *each))
        return [match.start() for match in found if match[1]]


Template = list[Chunk]  # any text may stand between two of them


class LiteralPart(NamedTuple):
    start: int
    stop: int
    is_f_string: bool = False


@define(slots=False, eq=False)
class Fragment:
    """A whole file, or a literal. That has several parts if Python joins it from several."""

    file: str
    whole: str  # the text of the file
    parts: list[LiteralPart]
    is_replaced: bool = False  # it is the first argument of a call such as `str.replace`
    is_key: bool = False  # of a dict, which may be a table of replacements

    @cached_property
    def text(self) -> str:
        return "".join(self.whole[start:stop] for start, stop, _ in self.parts)

    @cached_property
    def words(self) -> list[str]:
        """Its first ones, each once."""
        return [*dict.fromkeys(re.findall(r"\w+", self.text))][:_MOST_WORDS]

    @cached_property
    def lines(self) -> range:
        return range(self.line_at(self.parts[0].start), self.line_at(self.parts[-1].stop) + 1)

    def line_at(self, offset: int) -> int:
        return self.whole.count("\n", 0, offset) + 1

    @cached_property
    def readings(self) -> list[list[Template]]:
        """Its templates in each syntax of which it has a trace."""
        return self.readings_without("(?!)")

    def readings_without(self, replaced: str) -> list[list[Template]]:
        """What the pattern `replaced` matches is a placeholder too."""
        used = [each for each in _SYNTAXES if re.search(each, self.text, re.MULTILINE)]
        of_f_strings = f"{_F_STRING}|{replaced}"
        return [self._templates(f"{each}|{replaced}", of_f_strings) for each in ("(?!)", *used)]

    def _templates(self, syntax: str, of_f_strings: str) -> list[Template]:
        sections: list[list[list[tuple[int, int]]]] = [[[]]]  # the ranges of each one's chunks
        for start, stop, is_f_string in self.parts:
            pattern = re.compile(of_f_strings if is_f_string else syntax, re.MULTILINE)
            for match in pattern.finditer(self.whole, start, stop):
                is_escape = match.lastgroup == "escape"
                sections[-1][-1].append((start, match.start() + is_escape))
                start = match.end()
                if match.lastgroup == "control":
                    sections.append([[]])
                elif not is_escape:
                    sections[-1].append([])
            sections[-1][-1].append((start, stop))
        chunks = ([Chunk(self.whole, ranges) for ranges in section] for section in sections)
        return [*filter(None, ([each for each in some if each.text] for some in chunks))]


@lru_cache(maxsize=256)
def of_file(file: str, text: str) -> Fragment:
    return Fragment(file, text, [LiteralPart(0, len(text))])


@lru_cache(maxsize=256)
def literals_in(file: str, text: str) -> tuple[Fragment, ...]:
    """Return those of some Python code, in their order."""
    found: list[Fragment] = []
    if magic := _CELL_MAGIC.fullmatch(text):  # its body may be Python, or a kernel
        text = "\n" + ast.literal_eval(magic[1])[-1]
        return of_file(file, text), *literals_in(file, text)
    end = 0
    for match in _LITERAL.finditer(text):
        if match["quote"] is None:  # a comment
            continue
        part = LiteralPart(*match.span("body"), "f" in (match["prefix"] or "").lower())
        if found and _BETWEEN_PARTS.fullmatch(text, end, match.start()):
            found[-1].parts.append(part)
        else:
            is_replaced = _REPLACING.search(text, end, match.start()) is not None
            found.append(
                Fragment(file, text, [part], is_replaced, text.startswith(":", match.end()))
            )
        end = match.end()
    return tuple(found)
