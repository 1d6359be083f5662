"""Other bytes where nothing was ever written show what depends on them."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from ...findings.finding import Location
from ...sanitizer import poison
from .. import taint
from ..capture import Argument, Bytes, Mask, Outcome, Variant
from ..messages import NotReplayedError, Skip
from ..taint import Taint, UnwrittenUse
from ..trial import Result, Trial, large_byte

# The sources to vary are segments, by their numbers, and these two.
_TAINTS, _LOCAL = -1, -2
_NAN = 0xFF

Runs = list[tuple[Variant, Result]]


def of_unwritten_memory(trial: Trial) -> None:
    segments = enumerate(trial.capture.segments)
    sources = [_TAINTS] * bool(trial.taints)
    sources += [at for at, segment in segments if segment.unwritten is not None]
    sources += [_LOCAL] * trial.has_local_redzones
    if trial.control is None:
        _explain_crash(trial, sources)
        return
    runs = _runs(trial, sources) if sources else []
    if any(not isinstance(result, Outcome) for _, result in runs):
        if trial.repeat(runs):
            _explain_crash(trial, sources)
        return
    if _has_spread(trial, _dependent(trial, runs, sources)) and not trial.repeat(runs):
        raise NotReplayedError(Skip.NO_WORKER)
    masks, trial.taints_after = _dependent(trial, runs, sources), {}
    if masks:
        use, is_proved = _cause(trial, sources)
        for at, mask in masks.items():
            alternatives = np.stack([_segments(result)[at] for _, result in runs[1:]])
            found = Taint(0, mask, alternatives, use, is_proved).within(range(len(mask)))
            trial.taints_after |= {at: found} if found else {}


def _variant(trial: Trial, sources: Collection[int], which: int) -> Variant:
    """Return the variant with zeros in the sources, or with large numbers."""
    capture, data = trial.capture, {}
    for at, segment in enumerate(capture.segments):
        values: Bytes = segment.data
        if at in sources and segment.unwritten is not None:
            values = np.where(segment.unwritten, np.uint8(which and large_byte(at)), values)
        if _TAINTS in sources and at in trial.taints:
            values = trial.taints[at].applied_to(values, which)
        data[at] = values
    fill = (which and large_byte(-1)) if _LOCAL in sources else None
    return Variant(capture.with_data(data), local_fill=fill)


def _runs(trial: Trial, sources: Collection[int]) -> Runs:
    """Run it as it is, and with both alternatives."""
    assert trial.control is not None
    first = Variant(trial.capture, local_fill=_NAN if _LOCAL in sources else None)
    others = (_variant(trial, sources, which) for which in (0, 1))
    runs: Runs = [(first, trial.run(first) if _LOCAL in sources else trial.control)]
    return runs + [(each, trial.run(each)) for each in others]


def _segments(result: Result) -> list[Bytes]:
    assert isinstance(result, Outcome)
    return result.segments


def _dependent(trial: Trial, runs: Runs, sources: Collection[int]) -> dict[int, Mask]:
    """Return, by segment, the bytes that depend on the sources, but for those still unwritten."""
    masks = {}
    for at, segment in enumerate(trial.capture.segments if runs else ()):
        real, zeros, large = (_segments(result)[at] for _, result in runs)
        mask = (real != zeros) | (real != large)
        if at in sources and segment.unwritten is not None:
            mask &= ~(segment.unwritten & (zeros == 0) & (large == large_byte(at)))
        # Poison swallows a sum of floats, whose rounding varies with the order of atomics.
        is_swallowed = at in sources and np.array_equal(real, segment.data)
        if (at not in trial.varying or is_swallowed) and mask.any():
            masks[at] = mask
    return masks


def _has_spread(trial: Trial, masks: dict[int, Mask]) -> bool:
    """Tell whether any of these bytes had no taint before. Only those have to be confirmed."""
    for at, mask in masks.items():
        known = trial.taints.get(at)
        if (
            known is None
            or mask.sum() > (mask[known.start :][: len(known.mask)] & known.mask).sum()
        ):
            return True
    return False


def _cause(trial: Trial, sources: list[int]) -> tuple[UnwrittenUse, bool]:
    """Return the use that is to blame, and whether that is proved."""
    culprit = sources[-1]
    for source in sources[:-1]:
        runs = _runs(trial, [source])
        if not all(isinstance(each, Outcome) for _, each in runs) or _dependent(
            trial, runs, [source]
        ):
            culprit = source
            break
    if culprit != _TAINTS:
        return _use(trial, culprit), True
    earlier = trial.taints.values()
    worst = max(earlier, key=lambda each: each.is_computed)
    return worst.use, all(each.is_proved for each in earlier)


def _subject(trial: Trial, source: int) -> tuple[Argument, str, str]:
    """Return the argument of a source, a clause on what was never written, and the remedy."""
    capture = trial.capture
    if source == _LOCAL:
        local = [argument for _, argument in capture.of_kind("local")]
        names = " or ".join(repr(each.name) for each in local)
        return (
            local[0],
            f"{names}, in local memory, before it has written there",
            taint.LOCAL_REMEDY,
        )
    segment, argument = capture.segments[source], capture.in_segment(source)[0]
    assert segment.unwritten is not None
    if segment.unwritten.all():
        return argument, f"{argument}, which was never written", poison.REMEDY
    hull = range(segment.unwritten.argmax(), len(segment.data) - segment.unwritten[::-1].argmax())
    element = np.dtype(argument.number).itemsize if argument.number else 0
    writer, count = (
        segment.writer.role if segment.writer else "the program",
        int(segment.unwritten.sum()),
    )
    part = poison.left_unwritten(writer, hull, count, element)
    return argument, f"{argument}, of which {part}", poison.REMEDY


def _use(trial: Trial, source: int) -> UnwrittenUse:
    capture = trial.capture
    argument, clause, remedy = _subject(trial, source)
    locations = [Location(str(capture), capture.site)]
    is_all_unwritten = False
    if source != _LOCAL:
        segment = capture.segments[source]
        is_all_unwritten = segment.writer is None and bool(np.all(segment.unwritten))
        locations += [segment.writer] if segment.writer else []
        locations += [Location("the memory was made", argument.made)] if argument.made else []
    message = f"{capture} reads {clause}"
    padding = 0.0
    if capture.source.builder != "user" and not is_all_unwritten:
        padding = 1.0  # a library's kernel cannot know which part of an array is wanted
    elif source != _LOCAL and (unwritten := capture.segments[source].unwritten) is not None:
        padding = float(unwritten.mean()) * _looks_like_padding(unwritten)
    return UnwrittenUse(message, tuple(locations), remedy, padding, is_all_unwritten)


def _looks_like_padding(unwritten: Mask) -> bool:
    """Tell whether it ends each of several rows, or rounds the whole up to a multiple of 2 ** n."""
    size, count = len(unwritten), int(unwritten.sum())
    starts = np.flatnonzero(unwritten[1:] & ~unwritten[:-1])
    if unwritten[0] or not unwritten[-1] or 2 * count >= size:
        return False
    if len(starts) == 1:
        return count < min(size & -size, size // 4)
    return len(set(np.diff(starts))) == 1


def _explain_crash(trial: Trial, sources: list[int]) -> None:
    """Name a source with whose zeros the kernel runs, while other bytes there can crash it."""
    for source in sources:
        if source != _TAINTS and isinstance(trial.run(_variant(trial, [source], 0)), Outcome):
            if trial.has_crashed or not isinstance(
                trial.run(_variant(trial, [source], 1)), Outcome
            ):
                argument, clause, remedy = _subject(trial, source)
                message = f"reads {clause}, and can crash or hang on what lies there"
                trial.report(taint.RULE, True, message, remedy, argument, is_fatal=True)
                return
