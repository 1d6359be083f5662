"""Larger images show a write outside one, and other pixels beyond its edges show a read there."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from attrs import evolve

from ..capture import Argument, Capture, Sizes, Source, one_of
from ..trial import Trial
from ..variant import Edge, Outcome, Variant
from ..worker_memory import DIMENSIONS
from . import bounds, grid

_SHAPE_REMEDY = (
    "An image's shape is (width, height, depth), the reverse of NumPy's order. "
    "Give the grid that shape, or test the position before the write."
)
_READ = re.compile(r"\b(read_image(?:f|i|ui|h))\s*\(")
# By type: that of a position `at`, and its test. The layer of an array is clamped, so any will do.
_IN_PLANE = "all(at.xy >= 0 && at.xy < get_image_dim(i))"
_TESTS = {
    "image1d_t": ("int", "at >= 0 && at < get_image_width(i)"),
    "image1d_buffer_t": ("int", "at >= 0 && at < get_image_width(i)"),
    "image1d_array_t": ("int2", "at.x >= 0 && at.x < get_image_width(i)"),
    "image2d_t": ("int2", _IN_PLANE),
    "image2d_array_t": ("int4", _IN_PLANE),
    "image3d_t": ("int4", "all(at.xyz >= 0 && at.xyz < get_image_dim(i).xyz)"),
}
_TESTED_READ = """#define MB_READ(mb_f, mb_i, mb_at) ({ __typeof__(mb_at) mb_once = mb_at; \\
    membrane_is_inside(mb_i, mb_once) ? mb_f(mb_i, mb_once) \\
    : (__typeof__(mb_f(mb_i, mb_once)))(%s); })
"""
_MARK = b"outside"


def _images_under_grid(capture: Capture) -> Iterator[tuple[Argument, Sizes]]:
    """Yield each written image that its grid passes in some dimension, with the image's shape."""
    for _, argument in capture.of_kind("memory"):
        image, size = capture.segments[argument.segment].image, capture.global_size
        if image is not None and not argument.is_const:
            shape = image.region[: DIMENSIONS.get(image.type, 1)]
            if len(size) == len(shape) and any(a > b for a, b in zip(size, shape, strict=True)):
                yield argument, shape


def enlarge(trial: Trial) -> None:
    """Make each written image as large as the grid, since a write outside can corrupt a worker."""
    capture = trial.capture
    if capture.source.mentions("get_image_"):  # a kernel that asks for the size would use it all
        return
    for argument, shape in _images_under_grid(capture):
        width, height, depth = (*map(max, shape, capture.global_size), 1, 1)[:3]
        size = capture.segments[argument.segment].size
        is_cheap = size // math.prod(shape) * width * height * depth <= 4 * max(size, 4 << 20)
        if is_cheap and len(capture.in_segment(argument.segment)) == 1:
            trial.regions[argument.segment] = width, height, depth


def of_writes(trial: Trial) -> None:
    size = trial.capture.global_size
    for argument, shape in _images_under_grid(trial.capture):
        sizes = f"its grid is {size}, and the image's shape is {shape}"
        if trial.control and Edge(False, argument.segment, True) in trial.control.stray_writes:
            message = f"writes outside {argument}: {sizes}"
            trial.report(bounds.RULE, True, message, _SHAPE_REMEDY, argument)
        elif any(items < pixels for items, pixels in zip(size, shape, strict=True)):
            trial.report(
                grid.RULE, False, f"does not fit {argument}: {sizes}", _SHAPE_REMEDY, argument
            )


def _tested_if_without_sampler(call: re.Match[str]) -> str:
    depth = commas = 0
    for sign in re.finditer("[(),]", call.string[call.end() :]):
        depth += {"(": 1, ")": -1}.get(sign[0], 0)
        commas += depth == 0 and sign[0] == ","
        if depth < 0:
            break
    return f"MB_READ({call[1]}, " if commas == 1 else call[0]


def _giving_outside(source: Source, value: str) -> Source:
    """Return it with that value for each read without a sampler that is outside its image."""
    accesses = ["read_only", "read_write"] if source.mentions("read_write") else ["read_only"]
    tests = "".join(
        f"__attribute__((overloadable)) int membrane_is_inside({access} {kind} i, {position} at)"
        f" {{ return {test}; }}\n"
        for kind, (position, test) in _TESTS.items()
        for access in accesses
        if source.mentions(kind)
    )
    source = source.substituted(_READ, _tested_if_without_sampler)
    tests = re.sub(r"\b(i|at)\b", r"mb_\1", tests)  # an option may have made a macro of either
    return evolve(source, text=tests + _TESTED_READ % value + source.text)


def of_reads(trial: Trial) -> None:
    """A sampler says what lies outside an image. Without one that is undefined."""
    capture, source = trial.capture, trial.capture.source
    if source.substituted(_READ, _tested_if_without_sampler) == source:
        return
    images = [each for _, each in capture.of_kind("memory") if capture.segments[each.segment].image]
    values = f'0 * printf("{_MARK.decode()}")', "7777"
    marked, large = (Variant(evolve(capture, source=_giving_outside(source, v))) for v in values)
    if not images or not isinstance(first := trial.run(marked), Outcome):
        return
    if _MARK not in first.printed:
        return
    read = [each for each in images if each.is_const] or images
    message = f"reads outside {one_of(read)}, without a sampler"
    remedy = "Test the position first, or read through a sampler that clamps it."
    if matters := trial.differ((marked, first), (large, trial.run(large))):
        message += ", and has a result that depends on that"
    else:
        remedy += " The value is not used, but on a CPU the read can crash."
    can_crash = trial.runner.opened().is_cpu and read[0].size >= bounds.MAPPED_ALONE
    trial.report(bounds.RULE, matters or trial.has_crashed, message, remedy, read[0], (), can_crash)
