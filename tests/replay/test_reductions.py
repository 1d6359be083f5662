"""The laws of a reduction's or a scan's operation."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from hazards import f32, i32, replaying
from pyopencl.reduction import ReductionKernel
from pyopencl.scan import GenericScanKernel
from support import python

pytestmark = pytest.mark.sampled(9)

POSITIVE = np.arange(8, 5008)
MIXED = np.random.default_rng(0).normal(size=5000) * 100
ONE_POSITIVE = np.where(np.arange(5000) == 1234, 5, -POSITIVE)
BOUND, NEUTRAL, ASSOCIATIVE = "meant to bound", "not neutral", "not associative"
ERROR, NOTE = ["reduction"], ["reduction?"]


def cases(table, *measured):
    """Each takes several builds, so only one for each outcome counts toward the coverage."""
    return [
        pytest.param(*case, id=name, marks=() if name in measured else pytest.mark.unmeasured)
        for name, case in table.items()
    ]


REDUCTIONS = {
    "a minimum from 0": ("0", "min(a, b)", i32(POSITIVE), NOTE, "with 8 from its input"),
    "a maximum from 0 of negatives": ("0", "max(a, b)", f32(-POSITIVE), NOTE, BOUND),
    "a product from 0": ("0", "a * b", f32(1 + MIXED / 1e4), NOTE, NEUTRAL),
    "a sum from 1": ("1", "a + b", f32(POSITIVE * 1000), ERROR, NEUTRAL),
    "a square in the operation": ("0", "a + b * b", f32(MIXED), ERROR, "into map_expr"),
    "a mean": ("0", "(a + b) / 2", f32(POSITIVE), ERROR, ASSOCIATIVE),
    "a count": ("0", "a + (b > 0)", i32(MIXED), ERROR, ASSOCIATIVE),
    "a difference": ("0", "a - b", i32(POSITIVE), ERROR, ASSOCIATIVE),
    "a sum that rounds": ("0", "a + b", f32(MIXED**5), [], ""),
    "a maximum from 0 of positives": ("0", "max(a, b)", i32(POSITIVE), [], ""),
    "a maximum from 0 with one positive": ("0", "max(a, b)", i32(ONE_POSITIVE), [], ""),
    "a sum of magnitudes": ("0", "a + fabs(b)", f32(-POSITIVE), [], ""),
    "all": ("1", "a && b", i32(POSITIVE), [], ""),
    "a norm": ("0", "hypot(a, b)", f32(MIXED), [], ""),
    "a sum that wraps": ("0", "a + b", np.uint32(POSITIVE << 19), [], ""),
    "NaNs as marks": ("INFINITY", "fmin(a, b)", f32(np.where(MIXED > 0, np.nan, MIXED)), [], ""),
    "one element": ("1", "a * b", f32([3]), [], ""),
}


@pytest.mark.parametrize(
    "neutral, op, data, rules, text", cases(REDUCTIONS, "a minimum from 0", "a mean", "all")
)
def test_a_reduction(lab, neutral, op, data, rules, text):
    argument = f"const {cl.tools.dtype_to_ctype(data.dtype)} *x"
    with replaying(allow="nan") as found:
        reduce = ReductionKernel(lab.ctx, data.dtype, neutral, op, "x[i]", argument)
        reduce(cla.to_device(lab.queue, data)).get()
    assert found == rules and text in found.text and not found.coverage.not_replayed


SCANS = {
    "a sum from 1": ("1", "a + b", i32(POSITIVE), ERROR, NEUTRAL),
    "a minimum from 0": ("0", "min(a, b)", i32(POSITIVE), NOTE, BOUND),
    "a moving average": ("0", "0.9f * a + b", f32(MIXED), ERROR, "into input_expr"),
    "a sum": ("0", "a + b", f32(MIXED), [], ""),
    "the latest that is set": ("0", "b ? b : a", i32(MIXED / 100), [], ""),
    "in segments": ("0", "across_seg_boundary ? b : a + b", i32(POSITIVE), [], ""),
}


@pytest.mark.sampled(6)
@pytest.mark.parametrize(
    "neutral, op, data, rules, text", cases(SCANS, "a sum from 1", "a minimum from 0")
)
def test_a_scan(lab, neutral, op, data, rules, text):
    argument = f"{cl.tools.dtype_to_ctype(data.dtype)} *x"
    starts = "i % 7 == 0" if "seg" in op else None
    with replaying() as found:
        words = argument, "x[i]", op, neutral, "x[i] = item;", starts
        GenericScanKernel(lab.ctx, data.dtype, *words)(cla.to_device(lab.queue, data))
    assert found == rules and text in found.text


@pytest.mark.sampled(2)
@pytest.mark.parametrize("start, rules", [("0", NOTE), ("INFINITY", [])])
def test_a_struct_of_mixed_types_with_padding(lab, start, rules):
    fields = [("value", f32), ("at", np.int64), ("pad", i32)]
    dtype, declared = cl.tools.match_dtype_to_c_struct(lab.queue.device, "least", np.dtype(fields))
    dtype = cl.tools.get_or_register_dtype("least", dtype)
    declared += (
        "least make(float value, long at) { least r; r.value = value; r.at = at; return r; }"
    )
    words = f"make({start}, -1)", "b.value < a.value ? b : a", "make(x[i], i)", "const float *x"
    with replaying() as found:
        ReductionKernel(lab.ctx, dtype, *words, preamble=declared)(
            cla.to_device(lab.queue, f32(POSITIVE))
        )
    assert [each for each in found if each.startswith("reduction")] == rules
    assert not rules or "starts from (0.0, -1)" in found.text


@pytest.mark.exhaustive
def test_a_saved_launch_shows_it_again(lab, tmp_path):
    with replaying(save_launches=tmp_path):
        reduce = ReductionKernel(lab.ctx, i32, "0", "a - b", "x[i]", "const int *x")
        reduce(cla.to_device(lab.queue, i32(POSITIVE)), slice=slice(100, 900, 3))
    (file,) = tmp_path.iterdir()
    assert "108, 111 and 114 from its input" in python("-m", "membrane", "replay", file).stdout
