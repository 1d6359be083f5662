import pickle
import runpy
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from support import COUNTED, USE_HOST, C, eventually

import membrane
from membrane import DoubleReleaseError, UseAfterReleaseError


def test_a_second_release_raises(make):
    obj = make()
    assert not membrane.is_released(obj)
    obj.release()
    assert membrane.is_released(obj) and all(each is not obj for each in membrane.live())
    for again in (obj.release, lambda: membrane.release(obj)):
        with pytest.raises(DoubleReleaseError, match="already released"):
            again()


@pytest.mark.parametrize("kind", COUNTED)
@pytest.mark.parametrize("how", ["release", "drop"])
@pytest.mark.sampled(3)
def test_the_drivers_reference_goes_at_once(make, how, no_gc):
    obj = make()
    handle = C(obj).retain()
    # PoCL lets go of a finished event a moment after it has woken the waiter.
    assert eventually(lambda: handle.count() <= 2, 0.2) or "Event" in repr(obj)
    before = handle.count()
    if how == "release":
        obj.release()
    else:
        del obj
    assert handle.count() == before - 1
    handle.release()


def test_dropping_frees_the_wrapper_without_the_collector(make, no_gc):
    gone = weakref.ref(make())
    assert gone() is None


def test_retain_needs_one_more_release(make):
    obj = make()
    assert membrane.retain(obj) is obj
    obj.release()
    assert not membrane.is_released(obj)
    obj.release()
    assert membrane.is_released(obj)
    with pytest.raises(UseAfterReleaseError, match="retain"):
        membrane.retain(obj)


def test_with_releases_all_but_a_queue(make, kind):
    with make() as obj:
        assert not membrane.is_released(obj)
    assert membrane.is_released(obj) == (kind != "queue")
    if kind != "queue":
        with pytest.raises(UseAfterReleaseError), obj:
            pass


def test_with_tolerates_a_release_inside_it(rig):
    with rig.buffer() as buffer:
        buffer.release()
    assert membrane.is_released(buffer)


def test_platforms_and_root_devices_refuse(rig):
    for obj in (rig.queue.device, rig.queue.device.platform):
        for attempt in (membrane.release, membrane.retain, type(obj).release, type(obj).__enter__):
            with pytest.raises(membrane.OwnershipError, match="no reference count"):
                attempt(obj)
        assert obj.name


def test_pools_and_tags_refuse(rig, need):
    with pytest.raises(TypeError, match="no reference"):
        membrane.release(rig.pool())
    need("SVM")
    with pytest.raises(TypeError, match="owns nothing"):
        membrane.release(cl.SVM(np.zeros(1)))


def test_releasing_an_array_releases_its_buffer_for_every_view(rig):
    array = cla.to_device(rig.queue, np.ones(64, np.float32))
    view = array[8:]
    membrane.release(membrane.retain(array))
    assert view.get()[0] == 1
    membrane.release(array)
    assert membrane.is_released(view)
    for use in (view.get, lambda: view + view, lambda: cla.sum(array), lambda: array.fill(0)):
        with pytest.raises(UseAfterReleaseError):
            use()
    empty = cla.empty(rig.queue, 0, np.float32)
    membrane.release(membrane.retain(empty))
    assert not membrane.is_released(empty)


def test_a_sub_buffer_outlives_its_parent_which_comes_back_new(rig):
    parent = cl.Buffer(rig.ctx, USE_HOST, hostbuf=np.full(1024, 7, np.int32))
    host, part = weakref.ref(parent.hostbuf), parent.get_sub_region(0, 128)
    parent.release()
    again = part.associated_memobject
    assert again is not parent and again != parent and rig.first(again) == rig.first(part) == 7
    del again
    assert host() is not None
    del part
    assert host() is None


def test_a_host_array_view_outlives_the_release(rig):
    buffer = cl.Buffer(rig.ctx, USE_HOST, hostbuf=np.full(1024, 7, np.int32))
    host, view = weakref.ref(buffer.hostbuf), buffer.get_host_array((1024,), np.int32)[5:]
    buffer.release()
    assert host() is not None and view[0] == 7
    del view
    assert host() is None


def test_a_kernel_may_be_called_release(rig):
    program = cl.Program(rig.ctx, "kernel void release(global int *p) {}")
    assert not isinstance(program.release, cl.Kernel)
    assert program.build().release.function_name == "release"
    membrane.release(program)
    with pytest.raises(DoubleReleaseError):
        cl.Program.release(program)


def test_a_released_program_does_not_hide_behind_not_found(rig):
    program = cl.Program(rig.ctx, "kernel void f() {}").build()
    kernel = program.f
    program.release()
    for use in (lambda: program.f, program.build, lambda: cl.Kernel(program, "f")):
        with pytest.raises(UseAfterReleaseError):
            use()
    assert not hasattr(program, "__wrapped__")
    assert not rig.offers("dropped programs") or kernel.program is not program


def test_errors_are_logic_errors_that_survive_pickling(rig):
    buffer = membrane.wrap(rig.buffer(), label="weights")
    buffer.release()
    with pytest.raises(cl.LogicError) as caught:
        rig.first(buffer)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert type(error) is UseAfterReleaseError and isinstance(error, membrane.MembraneError)
        assert error.code == error.what.code() == cl.status_code.INVALID_MEM_OBJECT
        assert error.routine == error.what.routine() == "enqueue_copy"
        assert error.what.what() == str(error) and not error.what.is_out_of_memory()
        assert repr(buffer) in str(error) and "MEMBRANE_DEBUG=1" in str(error)


def test_in_debug_mode_an_error_shows_both_lines(rig, debug):
    array = cla.empty(rig.queue, 4, np.float32)  # the first line
    membrane.release(array)  # the second line
    with pytest.raises(UseAfterReleaseError) as caught:
        array.get()
    created, released = [line for line in str(caught.value).splitlines() if "ed at test_" in line]
    assert created.startswith("  created at test_release.py:") and created.endswith("first line")
    assert released.startswith("  released at test_release.py:") and released.endswith(
        "second line"
    )


def test_an_error_points_to_retain_after_from_int_ptr(rig):
    buffer = rig.buffer()
    cl.Buffer.from_int_ptr(buffer.int_ptr).release()
    with pytest.raises(DoubleReleaseError, match=r"membrane\.retain"):
        buffer.release()


def test_swallowed_errors_are_logged_without_holding_anything(rig, no_gc):
    buffer = rig.buffer()
    buffer.release()
    for _ in range(150):
        try:
            buffer.release()
        except cl.LogicError:
            pass
    faults, gone = membrane.faults(), weakref.ref(buffer)
    assert len(faults) == 100 and faults[-1].error == "DoubleReleaseError"
    assert faults[-1].site[0].source == "buffer.release()" and repr(buffer) in str(faults[-1])
    del buffer
    assert gone() is None


def test_a_retained_native_object_needs_both_releases(rig):
    buffer = membrane.retain(rig.buffer())
    native = membrane.unwrap(buffer)
    native.release()
    assert not membrane.is_released(native) and native.size == 4096
    type(native).release(buffer)
    assert membrane.is_released(buffer)


def test_a_subclass_with_an_array_interface_of_its_own_keeps_it(rig):
    class Hosted(cl.Buffer):
        pass

    buffer = Hosted(rig.ctx, USE_HOST, hostbuf=np.full(4, 7, np.int32))
    interface = buffer.__array_interface__ = buffer.hostbuf.__array_interface__
    assert buffer.get_host_array(2, np.int32).shape == (2,)
    assert buffer.__array_interface__ is interface and membrane.live(Hosted) == [buffer]


def test_a_retained_map_stays_mapped_until_its_last_release(rig):
    buffer = rig.buffer()
    array, _ = cl.enqueue_map_buffer(rig.queue, buffer, cl.map_flags.WRITE, 0, 4, np.int32)
    membrane.retain(array.base).release().wait()
    assert not membrane.is_released(array.base)
    array[0] = 7
    array.base.release().wait()
    assert membrane.is_released(array.base) and rig.first(buffer) == 7


def test_an_error_shows_control_characters_of_a_file_as_escapes(rig, debug, tmp_path):
    path = tmp_path / "a\x1b[31m.py"
    path.write_text("buffer = rig.buffer()  # \x1b[2J\nbuffer.release()\nbuffer.size")
    with pytest.raises(UseAfterReleaseError, match=r"a\\x1b\[31m\.py:1") as caught:
        runpy.run_path(str(path), {"rig": rig})
    assert "\x1b" not in str(caught.value)
