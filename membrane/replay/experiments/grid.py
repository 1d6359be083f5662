"""Other work sizes show a grid that does not fit its kernel, or the image that it writes."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from attrs import evolve

from ..capture import Argument, Capture, Sizes
from ..skips import NotReplayedError
from ..trial import Trial
from ..variant import BLOCK, Edge, Outcome, Variant, differing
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
        trial.runner.stop()  # they may have gone beyond its redzones too
        return None
    return result if isinstance(result, Outcome) else None


def of_dimensions(trial: Trial) -> None:
    capture, control = trial.capture, trial.control
    if control is None or trial.varying or control.stray_writes or not control.changed:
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
    if len(sizes) < 3 and all(each.size <= LARGEST_REDZONE for each in capture.segments):
        _of_further_dimension(trial, control)


def _of_further_dimension(trial: Trial, control: Outcome) -> None:
    capture, sizes = trial.capture, trial.capture.global_size
    first, second = (_slice_of(capture, len(sizes), at) for at in (0, 1))
    further = _try(trial, second)
    if further is None or not (segments := differing(control, further).keys() & further.changed):
        return
    blocks = {at: np.arange(-(-capture.segments[at].size // BLOCK)) for at in segments}
    with_it, without = (trial.read(Variant(each), blocks) for each in (second, capture))
    reached = set()
    for at in segments:
        ((_, before),) = capture.segments[at].chunks()  # it is small enough to be one
        if ((with_it[at] != before) & (without[at] == before)).any():
            reached.add(at)
    # The order of atomics varies by itself, and with the number of dimensions too.
    base = _try(trial, first) if reached else None
    if base is None or not trial.differ((Variant(first), base), (Variant(second), further)):
        return
    if reached := reached - trial.varying.keys():
        argument = capture.argument_for(min(reached))
        message = (
            f"asks for dimension {len(sizes)}, which its grid {sizes} lacks, "
            f"and so leaves out a part of {argument}"
        )
        remedy = "Give the grid that dimension. All is well if the rest is not wanted."
        trial.report(RULE, False, message, remedy, argument)


def _images_under_grid(capture: Capture) -> Iterator[tuple[Argument, Sizes]]:
    """Yield each written image that its grid passes in some dimension, with the image's shape."""
    for _, argument in capture.of_kind("memory"):
        image, grid = capture.segments[argument.segment].image, capture.global_size
        if image is not None and not argument.is_const:
            shape = image.region[: DIMENSIONS.get(image.type, 1)]
            if len(grid) == len(shape) and any(a > b for a, b in zip(grid, shape, strict=True)):
                yield argument, shape


def enlarge_images(trial: Trial) -> None:
    """Make each as large as the grid in every run, since a write outside can corrupt a worker."""
    capture = trial.capture
    if capture.source.mentions("get_image_"):  # it would rightly fill a larger one
        return
    for argument, shape in _images_under_grid(capture):
        width, height, depth = (*map(max, shape, capture.global_size), 1, 1)[:3]
        size = capture.segments[argument.segment].size
        is_cheap = size // math.prod(shape) * width * height * depth <= 4 * max(size, 4 << 20)
        if is_cheap and len(capture.in_segment(argument.segment)) == 1:
            trial.regions[argument.segment] = width, height, depth


def of_images(trial: Trial) -> None:
    grid = trial.capture.global_size
    for argument, shape in _images_under_grid(trial.capture):
        sizes = f"its grid is {grid}, and the image's shape is {shape}"
        if trial.control and Edge(False, argument.segment, True) in trial.control.stray_writes:
            message = f"writes outside {argument}: {sizes}"
            trial.report(bounds.RULE, True, message, _IMAGE_REMEDY, argument)
        elif any(items < pixels for items, pixels in zip(grid, shape, strict=True)):
            trial.report(RULE, False, f"does not fit {argument}: {sizes}", _IMAGE_REMEDY, argument)
