"""Other work sizes show a grid that does not fit its kernel, or the image that it writes."""

from __future__ import annotations

import numpy as np
from attrs import evolve

from ..capture import Argument, Capture, Outcome, Sizes, Variant
from ..messages import NotReplayedError
from ..trial import Trial, differing
from ..worker_memory import DIMENSIONS, LARGEST_REDZONE
from . import bounds

RULE = "grid"
_COUNTS = {
    "get_global_id": "get_global_size",
    "get_local_id": "get_local_size",
    "get_group_id": "get_num_groups",
}
_IMAGE_REMEDY = (
    "An image's shape is (width, height, depth), the reverse of NumPy's order. "
    "Give the grid that shape, or let the work-items outside the image return at once."
)


def _replaced(sizes: Sizes, dimension: int, value: int) -> Sizes:
    return (*sizes[:dimension], value, *sizes[dimension + 1 :])


def _slice_of(capture: Capture, dimension: int, at: int) -> Capture:
    """Return it with one work-item in a dimension, which may be a new one. Its id there is `at`."""
    offset = capture.global_offset or (0,) * len(capture.global_size)
    return evolve(
        capture,
        global_size=_replaced(capture.global_size, dimension, 1),
        local_size=capture.local_size and _replaced(capture.local_size, dimension, 1),
        global_offset=_replaced(offset, dimension, at),
    )


def _with_last_ids(capture: Capture, dimension: int) -> Capture:
    """Return it with every work-item taking itself for the last one in a dimension."""
    macros = "".join(
        f"#define {name}(d) ((d) == {dimension} ? {count}(d) - 1 : {name}(d))\n"
        for name, count in _COUNTS.items()
    )
    return evolve(capture, source=evolve(capture.source, text=macros + capture.source.text))


def _try(trial: Trial, capture: Capture) -> Outcome | None:
    """A correct kernel need not survive a grid that it was not written for."""
    try:
        result = trial.run(Variant(capture))
    except NotReplayedError:
        return None
    if isinstance(result, Outcome) and result.stray_writes:
        trial.worker.stop()  # they may have gone beyond its redzones too
        return None
    return result if isinstance(result, Outcome) else None


def of_dimensions(trial: Trial) -> None:
    capture, control = trial.capture, trial.control
    if control is None or trial.varying or not trial.changed_by(control):
        return
    sizes = capture.global_size
    for dimension, length in enumerate(sizes if sum(each > 1 for each in sizes) > 1 else ()):
        # One slice is also enough for a kernel that strides by the size, or has only one to do.
        variants = _slice_of(capture, dimension, 0), _with_last_ids(capture, dimension)
        outcomes = (_try(trial, each) for each in variants)
        if length > 1 and all(each and not differing(each, control) for each in outcomes):
            message = f"ignores dimension {dimension} of its grid {sizes}"
            remedy = (
                f"Each work-item there repeats the work of {length - 1:,} others. If the grid is "
                "an array's shape and the kernel has one index, pass (array.size,) instead."
            )
            trial.report(RULE, False, message, remedy)
            return
    # With a further dimension a correct kernel may go out of bounds, so redzones have to take that.
    if len(sizes) < 3 and all(len(each.data) <= LARGEST_REDZONE for each in capture.segments):
        _of_further_dimension(trial, control)


def _of_further_dimension(trial: Trial, control: Outcome) -> None:
    capture, sizes = trial.capture, trial.capture.global_size
    first, second = (_slice_of(capture, len(sizes), at) for at in (0, 1))
    if (further := _try(trial, second)) is None:
        return
    reached = {
        at
        for at, segment in enumerate(capture.segments)
        if ((further.segments[at] != segment.data) & (control.segments[at] == segment.data)).any()
    }
    # The order of atomics varies by itself, and with the number of dimensions too.
    base = _try(trial, first) if reached else None
    if base is None or not trial.differ((Variant(first), base), (Variant(second), further)):
        return
    if reached := reached - trial.varying:
        argument = capture.in_segment(min(reached))[0]
        message = (
            f"asks for dimension {len(sizes)}, which its grid {sizes} lacks, "
            f"and so leaves out a part of {argument}"
        )
        remedy = "Give the grid that dimension. All is well if the rest is not wanted."
        trial.report(RULE, False, message, remedy, argument)


def of_images(trial: Trial) -> None:
    """This comes before the control, since a write outside an image can corrupt a worker."""
    capture = trial.capture
    for _, argument in capture.of_kind("memory"):
        image = capture.segments[argument.segment].image
        if image is None or argument.is_const:
            continue
        shape, grid = image.region[: DIMENSIONS.get(image.type, 1)], capture.global_size
        pairs = list(zip(grid, shape, strict=False))
        if len(grid) != len(shape) or all(items <= pixels for items, pixels in pairs):
            continue
        sizes = f"its grid is {grid}, and the image's shape is {shape}"
        # A kernel that asks for the image's size would rightly fill a larger one.
        if not capture.source.mentions("get_image_") and _writes_beyond(trial, argument):
            message = f"writes outside {argument}: {sizes}"
            trial.report(bounds.RULE, True, message, _IMAGE_REMEDY, argument)
        elif any(items < pixels for items, pixels in pairs):
            trial.report(RULE, False, f"does not fit {argument}: {sizes}", _IMAGE_REMEDY, argument)


def _writes_beyond(trial: Trial, argument: Argument) -> bool:
    """Run it on an image that is as large as the grid."""
    capture, segment = trial.capture, trial.capture.segments[argument.segment]
    assert segment.image is not None
    old, grid = segment.image.region, (*capture.global_size, 1, 1)
    width, height, depth = (max(pixels, items) for pixels, items in zip(old, grid, strict=False))
    pixels = segment.data.reshape(*old[::-1], -1)
    if width * height * depth * pixels.shape[-1] > 4 * max(len(segment.data), 4 << 20):
        return False
    larger = np.full((depth, height, width, pixels.shape[-1]), 0x5A, np.uint8)
    inside = tuple(slice(length) for length in old[::-1])
    larger[inside] = pixels
    segments = list(capture.segments)
    image = evolve(segment.image, region=(width, height, depth))
    segments[argument.segment] = evolve(segment, data=larger.ravel(), image=image)
    outcome = _try(trial, evolve(capture, segments=tuple(segments)))
    if outcome is None:
        return False
    changed = outcome.segments[argument.segment].reshape(larger.shape) != larger
    changed[inside] = False
    return bool(changed.any())
