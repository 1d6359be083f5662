import copy
import pickle
import re
import weakref
from collections import namedtuple

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from support import COUNTED, RW, SOURCE, USE_HOST, script

import membrane


def test_every_route_to_a_context_gives_one_object(rig):
    buffer, event = rig.buffer(), cl.enqueue_marker(rig.queue)
    owners = [rig.queue, buffer, event, rig.program, rig.stamp, rig.sampler(), rig.image()]
    assert all(owner.context is rig.ctx for owner in owners)
    assert buffer.get_info(cl.mem_info.CONTEXT) is rig.ctx
    assert cla.zeros(rig.queue, 4, np.int32).context is rig.ctx
    assert event.command_queue is rig.queue


def test_every_route_to_a_device_or_platform_gives_one_object(rig):
    device = rig.queue.device
    assert rig.ctx.devices[0] is device is rig.program.devices[0]
    assert any(each is device for each in device.platform.get_devices())
    assert any(each is device.platform for each in cl.get_platforms())
    assert cl.Device.from_int_ptr(device.int_ptr, retain=False) is device
    context = cl.Context([device], [(cl.context_properties.PLATFORM, device.platform)])
    assert context.devices[0] is device


def test_asking_for_a_platform_or_a_device_again_takes_no_serial_number():
    source = """
        import pyopencl as cl, membrane
        from membrane.registry.journal import clock
        def names():
            return [str(each) for p in cl.get_platforms() for each in (p, *p.get_devices())]
        first, start = names(), next(clock)
        assert not [each for each in membrane.live() if isinstance(each, cl.Platform)]
        print(names() == first, next(clock) - start)
    """
    assert script(source, prelude="") == "True 1\n"


@pytest.mark.parametrize("kind", COUNTED)
def test_from_int_ptr_gives_the_same_wrapper(make):
    obj = make()
    assert type(obj).from_int_ptr(obj.int_ptr) is obj


def test_a_kernel_leads_back_to_its_program_even_of_a_subclass(rig):
    class Mine(cl.Program):
        pass

    program = Mine(rig.ctx, SOURCE).build()
    assert program.stamp.program is program
    assert program.all_kernels()[0].get_info(cl.kernel_info.PROGRAM) is program
    assert cl.Program(rig.program._get_prg()) is rig.program


def test_a_dropped_program_comes_back_as_one_new_object(need):
    rig = need("dropped programs")
    kernel = cl.Program(rig.ctx, SOURCE).build().stamp
    program = kernel.program
    assert program is kernel.program and program.num_kernels == 3


def test_a_sub_buffer_leads_back_to_its_parent(rig):
    parent = rig.buffer()
    assert parent[:128].associated_memobject is parent


def test_a_host_array_has_its_buffer_as_base_and_keeps_its_dtype(rig):
    dtype = np.dtype([("a", "i1"), ("b", "f8")], align=True)
    buffer = cl.Buffer(rig.ctx, USE_HOST, hostbuf=np.zeros(4, dtype))
    array = buffer.get_host_array((4,), dtype)
    assert array.base is buffer and array.dtype == dtype


def test_sub_devices_have_identity_and_can_be_released(need):
    device = need("sub-devices").queue.device
    part = device.create_sub_devices([cl.device_partition_property.EQUALLY, 1])[0]
    assert part.parent_device is device and cl.Device.from_int_ptr(part.int_ptr) is part
    part.release()
    with pytest.raises(membrane.UseAfterReleaseError):
        cl.Context([part])
    with pytest.raises(membrane.UseAfterReleaseError):
        _ = part.int_ptr


def test_wrap_is_idempotent_and_undoes_unwrap(make):
    obj = make()
    native = membrane.unwrap(obj)
    assert native is not obj and membrane.unwrap(native) is native
    assert membrane.wrap(obj) is obj is membrane.wrap(native)


def test_a_wrapper_and_its_native_object_are_equal_both_ways(rig):
    for obj in (rig.buffer(), rig.ctx, rig.stamp, cl.enqueue_marker(rig.queue)):
        native = membrane.unwrap(obj)
        assert obj == native and native == obj and hash(obj) == hash(native)
        assert isinstance(native, type(obj)) and issubclass(type(native), type(obj))
        assert obj != rig.queue and obj != "text"


def test_wrap_keeps_the_shape_of_containers_and_labels_arrays(rig):
    pair = namedtuple("Pair", "a b")(rig.buffer(), rig.buffer())
    assert membrane.wrap(pair) == pair and type(membrane.wrap(pair)) is type(pair)
    assert membrane.unwrap(pair).b == pair.b
    assert membrane.wrap(membrane.unwrap(list(pair))) == list(pair)
    array, empty = cla.zeros(rig.queue, 4, np.int32), cla.empty(rig.queue, 0, np.int32)
    assert membrane.wrap(array, label="field") is array and "'field'" in repr(array.base_data)
    assert membrane.wrap(empty) is empty and membrane.unwrap(empty) is None


@pytest.mark.parametrize(
    "obj, name", [(3, "int"), (np.zeros(1), "numpy.ndarray"), (None, "NoneType")]
)
def test_wrap_refuses_anything_else_by_name_and_labels_nothing(rig, obj, name):
    buffer = rig.buffer()
    with pytest.raises(TypeError, match=f"not {name}"):
        membrane.wrap([buffer, obj], label="never")
    assert "never" not in repr(buffer)
    with pytest.raises(TypeError, match="label must be a str"):
        membrane.wrap(buffer, label=3)


def test_identity_strings(rig):
    buffer = membrane.wrap(cl.Buffer(rig.ctx, RW, 4096), label="weights")
    address = hex(buffer.int_ptr)
    serial = re.fullmatch(rf"<Buffer #(\d+) 'weights' at {address} 4 KiB>", repr(buffer))[1]
    assert str(buffer) == f"Buffer#{serial}@{address}"
    buffer.release()
    assert repr(buffer) == f"<Buffer #{serial} 'weights' at {address} 4 KiB released>"
    assert "stamp" in repr(rig.stamp) and str(rig.program).startswith("Program#")
    for named in (rig.queue.device, rig.queue.device.platform):
        assert named.name.strip() in repr(named) and named.name.strip() in str(named)


def test_objects_that_were_never_initialized_print_and_complain(rig):
    class Forgetful(cl.Buffer):
        def __init__(self):
            pass

    for obj in (Forgetful(), object.__new__(cl.Program), object.__new__(cl.NannyEvent)):
        assert "object at" in repr(obj) and "object at" in str(obj)
    with pytest.raises(TypeError, match="never initialized"):
        cl.enqueue_copy(rig.queue, np.zeros(1), Forgetful())
    with pytest.raises(TypeError, match="never initialized"):
        rig.stamp(rig.queue, (1,), None, Forgetful())


def test_a_released_wrapper_keeps_its_hash_and_equals_only_itself(make):
    obj = make()
    before = hash(obj)
    membrane.release(obj)
    assert hash(obj) == before and obj == obj and "released" in repr(obj) and "released" in str(obj)
    assert all(obj != other and other != obj for other in [make() for _ in range(3)])


def test_a_recycled_address_is_a_new_object(rig):
    old = [rig.buffer() for _ in range(50)]
    addresses = {buffer.int_ptr for buffer in old}
    for buffer in old:
        buffer.release()
    new = [rig.buffer() for _ in range(50)]
    assert addresses & {buffer.int_ptr for buffer in new}, "the driver reused no address"
    assert not set(old) & set(new)


def test_empty_allocations_share_the_null_handle_but_not_identity(svm_rig):
    pool = svm_rig.svm_pool()
    first, second, third = svm_rig.svm(0), svm_rig.svm(0), pool(0)
    first.release()
    assert first != second and not membrane.is_released(second) and third.size == 0


@pytest.mark.parametrize("kind", ["buffer", "context", "event", "kernel"])
def test_copying_would_make_a_twin_and_is_refused(make):
    for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
        with pytest.raises(TypeError, match="cannot pickle"):
            duplicate(make())


def test_attributes_that_point_back_make_no_cycle(rig, no_gc):
    context = cl.Context(rig.ctx.devices)
    queue = context.queue = cl.CommandQueue(context)
    assert queue.context is context
    gone = weakref.ref(context), weakref.ref(queue)
    del context, queue
    assert [ref() for ref in gone] == [None, None]


def test_a_queue_lets_go_of_a_device_that_gets_attributes(rig):
    queue = cl.CommandQueue(rig.ctx)
    device = queue.device
    device.queue = queue
    assert queue.device is device and queue._mb_device is None
    del device.queue


def test_a_context_that_only_its_queue_keeps_comes_back_with_its_label(rig):
    queue = cl.CommandQueue(membrane.wrap(cl.Context(rig.ctx.devices), label="mine"))
    first = repr(queue.context)
    assert "'mine'" in first and "'mine'" in repr(queue.context) != first


def test_a_native_user_event_that_is_set_is_wrapped_as_one(rig):
    event = cl.UserEvent(rig.ctx)
    event.set_status(0)
    native = membrane.unwrap(event)
    del event
    again = membrane.wrap(native)
    assert type(again) is cl.UserEvent and again.command_execution_status == 0
