"""Fragments: the string literals and the files from which a kernel's source may have been made.

A program indents, joins and formats them. So texts are compared without their white space, quotes
and escapes, and a template is cut into the fixed chunks between its placeholders.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

# Characters beyond ASCII go too, since the program may have read a file in another encoding.
_DROPPED = re.compile(r"""\\+[nrt]?|["'\s]|[^\x00-\x7f]""")
_KEPT = re.compile(f"{_DROPPED.pattern}|(.)")
# Python's own tokenizer splits an f-string in another way from release to release.
_LITERAL = re.compile(
    r"""#.*|(?:\b(?P<prefix>[rRbBuUfF]{1,2}))?(?P<quote>"{3}|'{3}|["'])"""
    r"(?P<body>(?:[^\\]|\\[\s\S])*?)(?P=quote)"
)
_BETWEEN_PARTS = re.compile(r"(?:\s|\\\n|#.*\n)*")
_REPLACING = re.compile(r"\.(replace|sub)\(\s*$")

# In a template's syntax, an `escape` is a doubled character, and a `control` line may leave out or
# repeat what follows it. Any other match is a placeholder.
_ESCAPED_BRACE = r"(?P<escape>\{\{|\}\})"
_F_STRING = _ESCAPED_BRACE + r"|\{(?:[^{}]|\{[^{}]*\})*\}"
_SYNTAXES = (
    r"(?!)",  # plain text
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


class Fragment(NamedTuple):
    """A whole file, or a literal. That has several parts if Python joins it from several."""

    file: str
    whole: str  # the text of the file
    parts: tuple[LiteralPart, ...]
    is_replaced: bool = False  # it is the first argument of a call such as `str.replace`
    is_key: bool = False  # of a dict, which may be a table of replacements

    @property
    def text(self) -> str:
        return "".join(self.whole[start:stop] for start, stop, _ in self.parts)

    def line_at(self, offset: int) -> int:
        return self.whole.count("\n", 0, offset) + 1

    def readings(self, replaced: Sequence[str]) -> Iterator[list[Template]]:
        """Yield its templates in each syntax. The `replaced` words are placeholders too."""
        more = "".join(f"|{re.escape(word)}" for word in replaced)
        return (self._templates(syntax + more, _F_STRING + more) for syntax in _SYNTAXES)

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


def of_file(file: str, text: str) -> Fragment:
    return Fragment(file, text, (LiteralPart(0, len(text)),))


@lru_cache(maxsize=256)
def literals_in(file: str, text: str) -> tuple[Fragment, ...]:
    """Return those of some Python code, in their order."""
    found: list[Fragment] = []
    end = 0
    for match in _LITERAL.finditer(text):
        if match["quote"] is None:  # a comment
            continue
        part = LiteralPart(*match.span("body"), "f" in (match["prefix"] or "").lower())
        if found and _BETWEEN_PARTS.fullmatch(text, end, match.start()):
            found[-1] = found[-1]._replace(parts=(*found[-1].parts, part))
        else:
            is_replaced = _REPLACING.search(text, end, match.start()) is not None
            found.append(
                Fragment(file, text, (part,), is_replaced, text.startswith(":", match.end()))
            )
        end = match.end()
    return tuple(found)
