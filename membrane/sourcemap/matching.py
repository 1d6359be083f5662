"""Map a position in a source to the file and the line where it was written.

A wrong line is worse than none. So a fragment counts only if all of its fixed text is in the
source, in order. A position that two fragments could equally have made is left unplaced.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from ..boundary.callers import BuildStack
from ..registry.frames import PYOPENCL
from . import search
from .fragments import Chunk, Template
from .search import Candidate

_WORD = re.compile(r"\w+")
_CODE = re.compile(r"\w\W.|.\W\w|\w\w\W")  # a mere word, such as "float", may be anywhere
_SEPARATOR = re.compile(r"\W{0,4}")  # between two fragments that are joined
_TELLING = 8  # characters of a chunk, with which it is unlikely to come twice by chance
_FEWEST_LINES = 3  # of a fragment that counts even if its surroundings are unknown


class WrittenAt(NamedTuple):
    file: str
    line: int
    column: int  # in characters, from 1
    text: str  # of that line


def lines_of(text: str) -> list[str]:
    """Split a source as a compiler does. `str.splitlines` knows more ends of lines."""
    return re.split(r"\r\n?|\n", text)


class _Occurrence:
    """A template in the source. Positions are those of the squeezed source."""

    def __init__(self, candidate: Candidate, span: range, chunks: list[tuple[int, Chunk]]) -> None:
        """`chunks` are those that fit in only one place, each with its start."""
        self.candidate, self.span, self.chunks = candidate, span, chunks
        self.run = [self]  # with the neighbours in its file that the program has joined to it

    @property
    def run_span(self) -> range:
        return range(self.run[0].span.start, self.run[-1].span.stop)

    @property
    def fixed_spans(self) -> list[range]:
        return [range(start, start + len(chunk.text)) for start, chunk in self.chunks]

    def lies_inside(self, other: _Occurrence) -> bool:
        mine, theirs = self.run_span, other.run_span
        if mine == theirs:
            mine, theirs = self.span, other.span
        return self.span != other.span and theirs.start <= mine.start and mine.stop <= theirs.stop

    def offsets_in(self, part: range) -> dict[int, int]:
        """Return where its file has each position of `part` that its fixed text accounts for."""
        return {
            at: chunk.offsets[at - start]
            for start, chunk in self.chunks
            for at in range(max(start, part.start), min(start + len(chunk.text), part.stop))
        }


class SourceMap:
    def __init__(self, source: str, candidates: Sequence[Candidate]) -> None:
        self._lines = lines_of(source)
        self._line_starts = [0, *accumulate(len(line) + 1 for line in self._lines)]
        whole = "\n".join(self._lines)
        self._squeezed = Chunk(whole, [(0, len(whole))])
        self._text = self._squeezed.text
        self._by_line: dict[int, list[_Occurrence]] = defaultdict(list)
        for each in self._believable([*self._occurrences(candidates)]):
            for line in self._lines_in(each.span):
                self._by_line[line].append(each)

    def _lines_in(self, span: range) -> range:
        first, last = (self._squeezed.offsets[at] + 1 for at in (span[0], span[-1]))
        return range(
            bisect_left(self._line_starts, first), bisect_left(self._line_starts, last) + 1
        )

    def _occurrences(self, candidates: Sequence[Candidate]) -> Iterator[_Occurrence]:
        replaced = self._replaced_words(candidates)
        previous: list[_Occurrence] = []
        for candidate in candidates:
            fragment = candidate.fragment
            # This rules most fragments out at little cost.
            shared = sum(word in self._text for word in fragment.words)
            if 3 * shared < len(fragment.words) or not _CODE.search(fragment.text):
                continue
            found = self._in_any(fragment.readings, candidate)
            if not found and replaced.search(fragment.text):
                readings = fragment.readings_without(replaced.pattern)
                found = self._in_any(readings, candidate._replace(is_guess=True))
            for each in found:
                self._join(each, previous)
            previous = found
            yield from found

    def _replaced_words(self, candidates: Sequence[Candidate]) -> re.Pattern[str]:
        """Return a pattern for the texts that the program may have replaced."""
        own = [each for each in candidates if each.role != PYOPENCL]
        keys = {each.fragment.text for each in own if each.fragment.is_key and each.is_on_stack}
        words = {each.fragment.text for each in own if each.fragment.is_replaced}
        words |= {key for key in keys if key not in self._text}
        longest_first = sorted(filter(_WORD.search, words), key=lambda word: (-len(word), word))
        return re.compile("|".join([*map(re.escape, longest_first), "(?!)"]))

    def _in_any(self, readings: list[list[Template]], candidate: Candidate) -> list[_Occurrence]:
        for templates in readings:
            if found := [each for one in templates for each in self._find(one, candidate)]:
                return found
        return []

    def _find(self, template: Template, candidate: Candidate) -> Iterator[_Occurrence]:
        anchor = max(range(len(template)), key=lambda at: len(template[at].text))
        longest = template[anchor].text
        if not _CODE.search(longest) or (template[1:] and len(longest) < _TELLING):
            return
        at = -1
        while (at := self._text.find(longest, at + 1)) >= 0:
            starts = self._starts(template, anchor, at)
            if starts and (chunks := self._unambiguous(template, starts)):
                span = range(starts[0], starts[-1] + len(template[-1].text))
                yield _Occurrence(candidate, span, chunks)

    def _starts(self, template: Template, anchor: int, start: int) -> list[int] | None:
        """Find each chunk as near as can be to that at index `anchor`, which lies at `start`."""
        starts = [start]
        for chunk in reversed(template[:anchor]):
            starts.insert(0, self._text.rfind(chunk.text, 0, starts[0]))
            if starts[0] < 0:
                return None
        for before, chunk in zip(template[anchor:], template[anchor + 1 :], strict=False):
            starts.append(self._text.find(chunk.text, starts[-1] + len(before.text)))
            if starts[-1] < 0:
                return None
        return starts

    def _unambiguous(self, template: Template, starts: list[int]) -> list[tuple[int, Chunk]]:
        """Return none at all if a placeholder seems to have swallowed a part of another kernel."""
        stops = [start + len(chunk.text) for start, chunk in zip(starts, template, strict=True)]
        found = []
        for at, chunk in enumerate(template):
            low = stops[at - 1] if at else starts[0]
            high = starts[at + 1] if at + 1 < len(starts) else stops[-1]
            is_telling = len(chunk.text) >= _TELLING
            is_unique = self._text.count(chunk.text, low, high) == 1
            if is_telling and not is_unique:
                return []
            # A short one may have been found among the statements that fill a placeholder.
            fillings = self._text[low : starts[at]] + self._text[stops[at] : high]
            if is_telling or (is_unique and ";" not in fillings):
                found.append((starts[at], chunk))
        return found

    def _is_joined(self, stop: int, start: int) -> bool:
        return stop <= start and _SEPARATOR.fullmatch(self._text, stop, start) is not None

    def _join(self, new: _Occurrence, previous: list[_Occurrence]) -> None:
        file = new.candidate.fragment.file
        for old in previous:
            is_last = old.run[-1] is old and old.candidate.fragment.file == file
            if is_last and self._is_joined(old.span.stop, new.span.start):
                new.run = old.run
                new.run.append(new)
                return

    def _believable(self, found: list[_Occurrence]) -> Iterator[_Occurrence]:
        """A short fragment may match by chance, unless the text next to it is accounted for too.

        Two short ones from different files do not vouch for each other. And a guess is no origin
        for text that another fragment matches as it stands.
        """
        certain = {each.span for each in found if not each.candidate.is_guess}
        found = [each for each in found if not (each.candidate.is_guess and each.span in certain)]
        # By position, the files whose fragments it vouches for. None stands for all.
        starts: dict[int, set[str | None]] = defaultdict(set, {len(self._text): {None}})
        stops: dict[int, set[str | None]] = defaultdict(set, {0: {None}})
        for each in found:
            is_telling = sum(map(len, each.fixed_spans)) >= _TELLING
            for span in each.fixed_spans:
                starts[span.start].add(None if is_telling else each.candidate.fragment.file)
                stops[span.stop].add(None if is_telling else each.candidate.fragment.file)
        for each in found:
            lines = {line for span in each.fixed_spans for line in self._lines_in(span)}
            vouched = stops[each.span.start] | starts[each.span.stop]
            has_neighbour = each.run[1:] or vouched & {None, each.candidate.fragment.file}
            if has_neighbour or len(lines) >= _FEWEST_LINES:
                yield each

    def _statement_at(self, line: int, column: int) -> tuple[range, int]:
        """Return a position's statement, as far as that is on its line, and the position."""
        start, stop = self._line_starts[line - 1 : line + 1]
        low, target, high = (
            bisect_left(self._squeezed.offsets, at) for at in (start, start + column - 1, stop)
        )
        target = min(target, high - 1)
        before, after = self._text.rfind(";", low, target), self._text.find(";", target, high)
        return range(max(before + 1, low), high if after < 0 else after + 1), target

    def _accounts_for(self, offsets: dict[int, int], target: int) -> bool:
        return target in offsets or any(self._text[at].isalpha() for at in offsets)

    def origin(self, line: int, column: int = 1) -> WrittenAt | None:
        """Return None unless it is certain. pyopencl's own templates are no place to mend."""
        if line not in self._by_line:
            return None
        statement, target = self._statement_at(line, max(column, 1))
        offsets = {each: each.offsets_in(statement) for each in self._by_line[line]}
        best = _likeliest([k for k, v in offsets.items() if self._accounts_for(v, target)], target)
        found = {_written_at(each.candidate, offsets[each], target) for each in best}
        return found.pop() if len(found) == 1 and best[0].candidate.role != PYOPENCL else None


def _likeliest(found: list[_Occurrence], target: int) -> list[_Occurrence]:
    """Prefer the user's to a library's, then the outermost, and then what the program points to."""

    def standing(each: _Occurrence) -> tuple[int, bool, bool]:
        return -each.candidate.role, not each.candidate.is_guess, target in each.run_span

    def likelihood(each: _Occurrence) -> tuple[bool, search.Likelihood, int]:
        return target in each.span, each.candidate.likelihood, len(each.run_span)

    found = [each for each in found if standing(each) == max(map(standing, found))]
    found = [each for each in found if not any(map(each.lies_inside, found))]
    return [each for each in found if likelihood(each) == max(map(likelihood, found))]


def _written_at(candidate: Candidate, offsets: dict[int, int], target: int) -> WrittenAt:
    """What a placeholder has been filled with is placed at the nearest fixed text."""
    fragment, offset = candidate.fragment, offsets[min(offsets, key=lambda at: abs(at - target))]
    start = fragment.whole.rfind("\n", 0, offset) + 1
    text = fragment.whole[start:].partition("\n")[0]
    return WrittenAt(fragment.file, fragment.line_at(offset), offset - start + 1, text)


@lru_cache(maxsize=16)
def map_of(source: str, stack: BuildStack) -> SourceMap:
    return SourceMap(source, search.candidates(stack))
