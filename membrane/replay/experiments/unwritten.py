"""Other bytes where nothing was ever written show what depends on them."""

from __future__ import annotations

import random
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ...findings.finding import Finding, Location, Severity
from ...sanitizer import poison
from .. import stale_memory, taint
from ..capture import Argument, Segment
from ..skips import NotReplayedError, Skip
from ..taint import Taint, UnwrittenUse
from ..trial import Run, Trial
from ..variant import BLOCK, MOST_BLOCKS, NAN, Blocks, Edit, Outcome, Variant, differing, large_in
from . import own_arrays

# The sources to vary are segments, by their numbers, and these two. The second is all local and
# private memory.
_TAINTS, _LOCAL = -1, -2
_SHUFFLED_PAIRS = 20
_LOCAL_REMEDY = (
    "Write each element before it is read, with a barrier between the two. "
    "Local memory starts with old data."
)
_DECLARED_REMEDY = "Write each element before it is read. Both kinds of memory start with old data."


def of_unwritten_memory(trial: Trial) -> None:
    if trial.reads_beyond_redzones:
        return
    sources = [_TAINTS] if trial.taints else []
    sources += [at for at, segment in enumerate(trial.capture.segments) if segment.unwritten]
    is_suspect = trial.capture.source.builder != "pyopencl"
    if trial.has_local_redzones or (is_suspect and stale_memory.may_be_read_by(trial.capture)):
        sources.append(_LOCAL)
    if trial.control is None:
        _explain_crash(trial, sources)
        return
    runs = _runs(trial, sources) if sources else []
    if any(not isinstance(result, Outcome) for _, result in runs):
        if trial.repeat(runs):
            _explain_crash(trial, sources)
        return
    blocks = _dependent(trial, runs, sources)
    if blocks and not trial.taints.keys() >= blocks.keys():  # what had a taint needs no repeats
        if not trial.repeat(runs):
            raise NotReplayedError(Skip.NO_WORKER)
        blocks = _dependent(trial, runs, sources)
    trial.taints_after = _taints(trial, runs, blocks, sources) if blocks else {}
    if (
        _LOCAL in sources
        and trial.varying
        and not (trial.taints_after or own_arrays.is_explained(trial))
    ):
        trial.taints_after = _taint_among_varying(trial, min(trial.varying))


def _taint_among_varying(trial: Trial, at: int) -> dict[int, Taint]:
    """Find the bytes that depend on old local memory, among results that vary from run to run.

    Such memory passes from one group to the next, and so they vary. But some bytes still follow
    the fill in every run. In so many shuffled runs, chance does that to under one byte in 10 ** 10.
    """
    number = min(trial.varying[at])
    block = {at: np.array([number])}
    variants = [Variant(trial.capture, stale=byte) for byte in (0, large_in(-1))]
    zeros, large = firsts = [trial.read(each, block)[at] for each in variants]
    mask = zeros != large
    for which in random.Random(0).sample([0, 1] * _SHUFFLED_PAIRS, 2 * _SHUFFLED_PAIRS):
        mask &= trial.read(variants[which], block)[at] == firsts[which]
        if not mask.any():
            return {}
    places, is_of_structs = np.flatnonzero(mask), not trial.capture.argument_for(at).number
    if not is_of_structs:  # only whole words show that numbers were computed
        places = np.flatnonzero(np.isin(np.arange(len(mask)) // 4, places // 4))
    alternatives, use = np.stack([zeros[places], large[places]]), _use(trial, _LOCAL)
    use.is_cut = use.is_owed_note = True
    return {at: Taint(number * BLOCK + places, alternatives, use, True, is_of_structs)}


def _variant(trial: Trial, sources: Collection[int], is_large: bool) -> Variant:
    """Return the variant with zeros in the sources, or with large numbers."""
    edits = {at: Edit(unwritten=large_in(at) if is_large else 0) for at in sources if at >= 0}
    if _TAINTS in sources:
        for at, each in trial.taints.items():
            patch = each.offsets, each.alternatives[int(is_large)]
            edits[at] = edits.get(at, Edit())._replace(patch=patch)
    byte = large_in(-1) if is_large and _LOCAL in sources else 0
    local_fill = byte if trial.has_local_redzones else None
    return Variant(trial.capture, edits, local_fill=local_fill, stale=byte)


def _runs(trial: Trial, sources: Collection[int]) -> list[Run]:
    """Run it as it is, and with both alternatives."""
    assert trial.control is not None
    first = Variant(trial.capture, stale=NAN if _LOCAL in sources else 0)
    others = (_variant(trial, sources, is_large) for is_large in (False, True))
    runs: list[Run] = [(first, trial.run(first) if _LOCAL in sources else trial.control)]
    return runs + [(each, trial.run(each)) for each in others]


def _dependent(trial: Trial, runs: list[Run], sources: Collection[int]) -> Blocks:
    """Return the blocks that depend on the sources, other than by being left unwritten."""
    found: dict[int, set[int]] = {}
    outcomes = [result for _, result in runs if isinstance(result, Outcome)]
    for other in outcomes[1:]:
        for at, blocks in differing(outcomes[0], other, but_for_fills=True).items():
            # A sum of floats by atomics varies by itself. But one that starts from poison, a NaN,
            # stays unchanged, and that proves the dependence.
            is_swallowed = at in sources and at not in outcomes[0].changed
            if at not in trial.varying or is_swallowed:
                found.setdefault(at, set()).update(blocks.tolist())
    return {at: np.array(sorted(blocks)) for at, blocks in found.items()}


def _taints(trial: Trial, runs: list[Run], blocks: Blocks, sources: list[int]) -> dict[int, Taint]:
    first = {at: each[:MOST_BLOCKS] for at, each in blocks.items()}
    results, found = [trial.read(variant, first) for variant, _ in runs], {}
    use, is_proved = _cause(trial, sources)
    use.is_cut |= any(len(each) > MOST_BLOCKS for each in blocks.values())
    for at, numbers in first.items():
        real, zeros, large = (each[at] for each in results)
        mask = (real != zeros) | (real != large)
        if at in sources:  # what is still unwritten has no taint
            mask &= ~(poison.poison_mask(real, 0) & (zeros == 0) & (large == large_in(at)))
        if len(places := np.flatnonzero(mask)):
            offsets = numbers[places // BLOCK] * BLOCK + places % BLOCK
            alternatives = np.stack([zeros[mask], large[mask]])
            is_of_structs = not trial.capture.argument_for(at).number
            found[at] = Taint(offsets, alternatives, use, is_proved, is_of_structs)
    return found


def _cause(trial: Trial, sources: list[int]) -> tuple[UnwrittenUse, bool]:
    """Return the use that is to blame, and whether that is proved."""
    culprit = sources[-1]
    for source in sources[:-1]:
        runs = _runs(trial, [source])
        is_lost = not all(isinstance(each, Outcome) for _, each in runs)
        matters = is_lost or _dependent(trial, runs, [source])
        if matters and not is_lost and _LOCAL in sources:
            trial.repeat(runs)  # old local memory may make any runs differ, now and then
            matters = _dependent(trial, runs, [source])
        if matters:
            culprit = source
            break
    earlier = trial.taints.values()
    if culprit != _TAINTS:
        use = _use(trial, culprit)
        if culprit == _LOCAL:  # or a kernel that makes a new taint each time is followed for ever
            use.allowance = min([use.allowance, *(each.use.allowance for each in earlier)])
        return use, True
    worst = max(earlier, key=lambda each: each.is_computed)
    return worst.use, all(each.is_proved for each in earlier)


class _Unwritten(NamedTuple):
    """The bytes of a segment that were never written."""

    total: int
    hull: range
    spacings: set[int]  # two at most, between the starts of its stretches

    @classmethod
    def of(cls, segment: Segment) -> _Unwritten:
        total, first, stop, last_start, spacings = 0, 0, 0, list[int](), set[int]()
        for offset, chunk in segment.chunks():
            if not (count := int(np.count_nonzero(mask := segment.unwritten_in(offset, chunk)))):
                continue
            goes_on = total and stop == offset
            starts = np.flatnonzero(mask & ~np.append(bool(goes_on), mask[:-1])) + offset
            first, total = first if total else int(starts[0]), total + count
            stop = offset + len(mask) - int(mask[::-1].argmax())
            if len(starts) and len(spacings) < 2:
                spacings.update(np.unique(np.diff([*last_start, *starts.tolist()]))[:2].tolist())
                last_start = [int(starts[-1])]
        return cls(total, range(first, stop), spacings)

    def share_of_padding(self, size: int) -> float:
        """Return their share of the segment if they look like padding, and else 0.

        Padding ends each of several rows, or rounds the size up to a multiple of a power of two.
        """
        if not self.hull.start or self.hull.stop < size or 2 * self.total >= size:
            return 0.0
        is_rounded = not self.spacings and self.total < min(size & -size, size // 4)
        return self.total / size if is_rounded or len(self.spacings) == 1 else 0.0


def _depends_on_local_arguments(trial: Trial) -> bool:
    """This only chooses the words of a finding, so the local redzones need not agree."""
    if trial.control is None or not any(trial.capture.of_kind("local")):
        return False
    with suppress(NotReplayedError):
        fills = 0, large_in(-1), NAN
        zeros, *others = (trial.run(Variant(trial.capture, local_fill=each)) for each in fills)
        return isinstance(zeros, Outcome) and any(
            not isinstance(each, Outcome) or differing(zeros, each) for each in others
        )
    return False


def _subject(trial: Trial, source: int) -> tuple[Argument | None, str, _Unwritten | None]:
    """Return the argument of a source, a clause on what was never written, and those bytes."""
    capture = trial.capture
    if source == _LOCAL and not _depends_on_local_arguments(trial):
        return None, "local or private memory before it has written there", None
    if source == _LOCAL:
        local = [argument for _, argument in capture.of_kind("local")]
        names = " or ".join(repr(each.name) for each in local)
        return local[0], f"{names}, in local memory, before it has written there", None
    segment, argument = capture.segments[source], capture.in_segment(source)[0]
    found, writer = _Unwritten.of(segment), segment.writer.role if segment.writer else ""
    if found.total < segment.size:
        element = np.dtype(argument.number).itemsize if argument.number else 0
        part = poison.left_unwritten(writer or "the program", found.hull, found.total, element)
        return argument, f"{argument}, of which {part}", found
    if writer:  # arithmetic on poison gives poison
        return argument, f"{argument}, which {writer} left unwritten, or made of such memory", found
    return argument, f"{argument}, which was never written", found


def _use(trial: Trial, source: int) -> UnwrittenUse:
    capture = trial.capture
    argument, clause, unwritten = _subject(trial, source)
    locations = [Location(str(capture), capture.site)]
    is_all_unwritten, padding = False, 0.0
    if unwritten is not None and argument is not None:
        segment = capture.segments[source]
        is_all_unwritten = segment.writer is None and unwritten.total == segment.size
        padding = unwritten.share_of_padding(segment.size)
        locations += [segment.writer] if segment.writer else []
        locations += [Location("the memory was made", argument.made)] if argument.made else []
    if capture.source.builder != "user" and not is_all_unwritten:
        padding = 1.0  # a library's kernel cannot know which part of an array is wanted
    words = f"{capture} reads {clause}", tuple(locations), _remedy(argument) + taint.UNWANTED
    name = argument.name if argument else ""
    note = Finding(taint.RULE, Severity.NOTE, *words, kernel=capture.kernel, parameter=name)
    return UnwrittenUse(note, padding, is_all_unwritten)


def _remedy(argument: Argument | None) -> str:
    if argument is None:
        return _DECLARED_REMEDY
    return _LOCAL_REMEDY if argument.kind == "local" else poison.REMEDY


def _explain_crash(trial: Trial, sources: list[int]) -> None:
    """Name a source with whose zeros the kernel runs, while other bytes there can crash it."""

    def survives(source: int, is_large: bool) -> bool:
        return isinstance(trial.run(_variant(trial, [source], is_large)), Outcome)

    for source in sources:
        if source != _TAINTS and survives(source, False):
            if trial.has_crashed or not survives(source, True):
                argument, clause, _ = _subject(trial, source)
                message = f"reads {clause}, and can crash or hang on what lies there"
                trial.report(taint.RULE, True, message, _remedy(argument), argument, is_fatal=True)
                return
