"""Other bytes in memory that a kernel must not read show whether it does."""

from __future__ import annotations

import numpy as np
from attrs import evolve

from ..capture import Outcome, Variant
from ..trial import Trial, differing, large_byte

RULE = "access"
WRITE_ONLY_REMEDY = "Make it READ_WRITE. Other drivers may give the kernel old data, or none."


def of_write_only_memory(trial: Trial) -> None:
    capture = trial.capture
    for at, segment in enumerate(capture.segments):
        arguments = capture.in_segment(at)
        if not all(each.is_write_only for each in arguments) or trial.control is None:
            continue
        fills = (np.full_like(segment.data, fill) for fill in (0, large_byte(0)))
        variants = [Variant(capture.with_data({at: each})) for each in fills]
        runs = [(each, trial.run(each)) for each in variants]
        (_, zeros), (_, large) = runs
        if isinstance(zeros, Outcome) and isinstance(large, Outcome):
            masks = [a != b for a, b in zip(zeros.segments, large.segments, strict=True)]
            masks[at] &= (zeros.segments[at] != 0) | (large.segments[at] != large_byte(0))
            segments = {index for index, mask in enumerate(masks) if mask.any()}
            if segments - trial.varying and trial.repeat(runs) and segments - trial.varying:
                message = f"reads {arguments[0]}, which was made WRITE_ONLY"
                trial.report(RULE, True, message, WRITE_ONLY_REMEDY, arguments[0])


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
        fills = (np.full_like(segment.data, fill) for fill in (0, large_byte(0)))
        variants = [Variant(apart.with_data({len(capture.segments): each})) for each in fills]
        runs = [(each, trial.run(each)) for each in variants]
        (_, zeros), (_, large) = runs
        if isinstance(zeros, Outcome) and isinstance(large, Outcome):
            differs = source.segment in differing(zeros, large)
            if differs and trial.repeat(runs) and source.segment not in trial.varying:
                message = f"reads {source}, and writes the same image as {targets[0].name!r}"
                remedy = (
                    "Write to a second image. A GPU caches what it reads, and gives old pixels."
                )
                trial.report(RULE, True, message, remedy, source)
                return
