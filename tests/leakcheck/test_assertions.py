import functools
import re

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import membrane
from membrane.registry.listeners import tracing
from membrane.testing import assert_live, assert_released, assert_same, no_leaks

pytestmark = pytest.mark.sampled(4)


def test_assert_same(rig):
    array, other = cla.zeros(rig.queue, 8, np.int32), rig.buffer()
    assert_same(array[2:], array[2:5])
    assert_same(rig.queue.context, membrane.unwrap(rig.ctx))
    with pytest.raises(AssertionError, match=r"(?s)offset 0 of <Buffer.*offset 8 of <Buffer"):
        assert_same(array, array[2:])
    with pytest.raises(AssertionError) as caught:
        assert_same(array.data, other)
    assert repr(array.data) in str(caught.value) and repr(other) in str(caught.value)


def test_assert_live_and_released(rig, debug):
    buffer = rig.buffer()
    assert_live(buffer)
    with pytest.raises(AssertionError, match=r"<Buffer .* is still live\n  created at"):
        assert_released(buffer)
    buffer.release()
    assert_released(buffer)
    with pytest.raises(AssertionError, match=r"released at test_assertions\.py"):
        assert_live(buffer)


def test_no_leaks_names_site_and_holder(rig):
    kept, were_tracing = {}, tracing[:]
    with pytest.raises(AssertionError) as caught, no_leaks():
        kept["b"] = cl.Buffer(rig.ctx, 1, 4096)
    for phrase in ("1 OpenCL object leaked, 4 KiB", "test_assertions.py:", "held by kept['b']"):
        assert phrase in str(caught.value)
    assert tracing[:] == were_tracing


def test_no_leaks_passes_caches_garbage_and_the_events_of_older_arrays(rig):
    array = cla.zeros(rig.queue, 8, np.uint16)
    double = cl.elementwise.ElementwiseKernel(rig.ctx, "ushort *x", "x[i] *= 2")
    with no_leaks():
        array += 3
        double(array)
        cycle = [array * array]
        cycle.append(cycle)
        del cycle
        (cla.zeros(cl.CommandQueue(cl.Context(rig.ctx.devices)), 4, np.int32) + 1).get()
    assert array.get()[0] == 6


def test_no_leaks_lets_the_blocks_own_error_through(rig):
    with pytest.raises(KeyError), no_leaks():
        raise KeyError(rig.buffer())


def test_no_leaks_passes_a_bounded_cache_and_a_replaced_value(rig):
    cached = functools.lru_cache(4)(lambda n: [rig.buffer(n)])
    state = {"x": cla.zeros(rig.queue, 8, np.float32)}
    with no_leaks():
        cached(1)
        state["x"] = state["x"] + 1
    assert cached.cache_info().currsize == 1


def test_no_leaks_is_not_put_off_by_what_else_has_ended(rig, no_gc):
    kept, old, garbage = [], rig.sampler(), [rig.sampler()]
    garbage.append(garbage)
    del garbage
    with pytest.raises(AssertionError, match=r"held by new \(a local"), no_leaks():
        new = rig.sampler()
    with pytest.raises(AssertionError, match=r"held by kept\[0\]"), no_leaks():
        old.release()
        kept.append(rig.sampler())
    assert_live(new)


@pytest.mark.exhaustive
def test_no_leaks_takes_the_pattern_that_it_shows(rig):
    kept, kept_too = [], []
    with pytest.raises(AssertionError) as caught, no_leaks():
        kept.append(rig.buffer())
    pattern = re.search('allow "(.*)"', str(caught.value))[1]
    for allow in (pattern, [pattern], "support.py:*"):
        with no_leaks(allow=allow):
            kept.append(rig.buffer())
    with pytest.raises(AssertionError, match="kept_too"), no_leaks(allow=pattern):
        kept_too.append(rig.buffer())
    with pytest.raises(TypeError, match="takes patterns"), no_leaks(allow=3):
        pass
