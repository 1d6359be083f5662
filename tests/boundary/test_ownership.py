"""Handles that cross to and from C, and objects from the wrong context."""

import ctypes
import re

import numpy as np
import pyopencl as cl
import pytest
from support import COUNTED, RW, C

import membrane


@pytest.mark.parametrize(
    "kind", [k for k in COUNTED if k not in ("launch event", "copy event", "event")]
)
def test_taking_membranes_only_reference_is_refused(make):
    obj = make()
    with pytest.raises(membrane.OwnershipError, match="retain=False"):
        type(obj).from_int_ptr(obj.int_ptr, retain=False)
    assert C(obj).count() == 1


def test_taking_a_pooled_blocks_only_reference_is_refused(rig):
    block = rig.finished(rig.pool()(4096))
    alias = cl.Buffer.from_int_ptr(block.int_ptr)
    with pytest.raises(membrane.OwnershipError):
        cl.Buffer.from_int_ptr(alias.int_ptr, False)


@pytest.mark.parametrize(
    "kind", [k for k in COUNTED if k not in ("launch event", "copy event", "event")]
)
def test_a_reference_that_c_hands_over_is_not_leaked(make):
    obj = make()
    handle = C(obj).retain()
    assert type(obj).from_int_ptr(handle.address, retain=False) is obj
    assert handle.count() == 1


def test_a_buffer_made_in_c_is_adopted_and_handed_back(rig, growth):
    create = C.library.clCreateBuffer
    create.restype = ctypes.c_void_p
    size, flags = ctypes.c_size_t(4096), ctypes.c_uint64(RW)
    address = create(ctypes.c_void_p(rig.ctx.int_ptr), flags, size, None, None)
    buffer = cl.Buffer.from_int_ptr(address, retain=False)
    assert buffer.context is rig.ctx and growth() == (4096, 0, 0, 0)
    handle = C(buffer).retain()
    buffer.release()
    assert handle.count() == 1 and growth() == (0, 0, 0, 0)
    handle.release()


def test_an_event_that_c_kept_comes_back_as_a_new_wrapper(rig):
    event = rig.finished(cl.enqueue_marker(rig.queue))
    handle = C(event).retain()
    event.release()
    again = cl.Event.from_int_ptr(handle.address, retain=False)
    assert again != event and again.command_execution_status == 0 and again in membrane.live()


def test_arguments_that_c_sets_do_not_fool_the_next_launch(rig):
    kernel, buffer = cl.Kernel(rig.program, "put"), rig.buffer()
    value, other = np.int32(5), ctypes.c_int(6)
    kernel(rig.queue, (1,), None, buffer, value)
    kernel.set_scalar_arg_dtypes([None, np.int32])
    handle = C(kernel)
    for _ in range(2):
        kernel(rig.queue, (1,), None, buffer, value)
        assert rig.first(buffer) == 5
        handle.call("clSetKernelArg", 1, ctypes.c_size_t(4), ctypes.byref(other))


def test_a_wrong_context_error_says_what_belongs_where(need):
    rig = need("context checks")
    other = membrane.wrap(cl.Context(rig.ctx.devices), label="other")
    stray = cl.Buffer(other, RW, 64)
    with pytest.raises(cl.LogicError) as caught:
        cl.enqueue_copy(rig.queue, np.zeros(4), stray)
    assert type(caught.value) is cl.LogicError
    assert caught.value.code == cl.status_code.INVALID_CONTEXT
    lines = dict(line.strip().split(">: ") for line in str(caught.value).splitlines()[1:])
    assert lines[repr(other)[:-1]] == repr(stray) and repr(rig.queue) in lines[repr(rig.ctx)[:-1]]


def test_so_does_one_for_an_event_of_another_context(need):
    rig = need("context checks of events")
    event = cl.UserEvent(other := cl.Context(rig.ctx.devices))
    event.set_status(0)
    with pytest.raises(cl.LogicError, match=re.escape(f"{other!r}: {event!r}")):
        rig.stamp(rig.queue, (1,), None, rig.buffer(), wait_for=[event])
