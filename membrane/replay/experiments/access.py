"""Other bytes in memory that a kernel must not read show whether it does."""

from __future__ import annotations

import numpy as np
from attrs import evolve

from ..capture import Outcome, Variant
from ..trial import Trial, large_byte

RULE = "access"
WRITE_ONLY_REMEDY = "Make it READ_WRITE. Other drivers may give the kernel old data, or none."


def of_write_only_memory(trial: Trial) -> None:
    capture = trial.capture
    for at, block in enumerate(capture.blocks):
        arguments = capture.in_block(at)
        if not all(each.is_write_only for each in arguments) or trial.control is None:
            continue
        fills = (np.full_like(block.data, fill) for fill in (0, large_byte(0)))
        variants = [Variant(capture.with_data({at: each})) for each in fills]
        runs = [(each, trial.run(each)) for each in variants]
        (_, zeros), (_, large) = runs
        if isinstance(zeros, Outcome) and isinstance(large, Outcome):
            masks = [a != b for a, b in zip(zeros.blocks, large.blocks, strict=True)]
            masks[at] &= (zeros.blocks[at] != 0) | (large.blocks[at] != large_byte(0))
            blocks = {index for index, mask in enumerate(masks) if mask.any()}
            if blocks - trial.varying and trial.repeat(runs) and blocks - trial.varying:
                message = f"reads {arguments[0]}, which was made WRITE_ONLY"
                trial.report(RULE, True, message, WRITE_ONLY_REMEDY, arguments[0])


def of_images_given_twice(trial: Trial) -> None:
    """Give the reading parameter a copy of the image, and vary that."""
    capture = trial.capture
    for index, source in capture.of_kind("memory"):
        block = capture.blocks[source.block]
        targets = [each for each in capture.in_block(source.block) if not each.is_const]
        if not (block.image and source.is_const and targets):
            continue
        arguments = list(capture.arguments)
        arguments[index] = evolve(source, block=len(capture.blocks))
        apart = evolve(capture, arguments=tuple(arguments), blocks=(*capture.blocks, block))
        fills = (np.full_like(block.data, fill) for fill in (0, large_byte(0)))
        zeros, large = (
            trial.run(Variant(apart.with_data({len(capture.blocks): f}))) for f in fills
        )
        if isinstance(zeros, Outcome) and isinstance(large, Outcome):
            if not np.array_equal(zeros.blocks[source.block], large.blocks[source.block]):
                message = f"reads {source}, and writes the same image as {targets[0].name!r}"
                remedy = (
                    "Write to a second image. A GPU caches what it reads, and gives old pixels."
                )
                trial.report(RULE, True, message, remedy, source)
                return
