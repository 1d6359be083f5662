"""Other bytes in memory that a kernel must not read show whether it does."""

from __future__ import annotations

from attrs import evolve

from ..capture import Capture
from ..trial import Trial
from ..variant import Edit, Outcome, Variant, large_in

RULE = "access"
WRITE_ONLY_REMEDY = "Make it READ_WRITE. Other drivers may give the kernel old data, or none."


def is_write_only(capture: Capture, segment: int) -> bool:
    return all(each.is_write_only for each in capture.in_segment(segment))


def _depends_on(trial: Trial, capture: Capture, segment: int) -> bool:
    variants = [Variant(capture, {segment: Edit(fill=each)}) for each in (0, large_in(segment))]
    zeros, large = ((each, trial.run(each)) for each in variants)
    return isinstance(large[1], Outcome) and trial.differ(zeros, large, but_for_fills=True)


def of_write_only_memory(trial: Trial) -> None:
    capture = trial.capture
    for at in range(len(capture.segments)):
        if trial.control and is_write_only(capture, at) and _depends_on(trial, capture, at):
            argument = capture.argument_for(at)
            message = f"reads {argument}, which was made WRITE_ONLY"
            trial.report(RULE, True, message, WRITE_ONLY_REMEDY, argument)


def of_images_given_twice(trial: Trial) -> None:
    """Give the reading parameter a copy of the image, and vary that."""
    capture = trial.capture
    for index, source in capture.of_kind("memory"):
        segment = capture.segments[source.segment]
        targets = [each for each in capture.in_segment(source.segment) if not each.is_const]
        if not (segment.image and source.is_const and targets):
            continue
        arguments = list(capture.arguments)
        arguments[index] = evolve(source, segment=len(capture.segments))
        apart = evolve(capture, arguments=tuple(arguments), segments=(*capture.segments, segment))
        if _depends_on(trial, apart, len(capture.segments)):
            message = f"reads {source}, and writes the same image as {targets[0].name!r}"
            remedy = "Write to a second image. A GPU caches what it reads, and gives old pixels."
            trial.report(RULE, True, message, remedy, source)
            return
