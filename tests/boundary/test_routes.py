"""No way to the driver is left unchecked."""

import re

import numpy as np
import pyopencl as cl
import pytest
from support import RW, SOURCE

import membrane
from membrane import UseAfterReleaseError
from membrane.boundary import driver, requirements
from membrane.boundary.commands import SPECS
from membrane.boundary.driver import is_compiled, native

FUNCTIONS_WITHOUT_HANDLES = {"_sizeof_size_t", "bitlog2", "get_cl_header_version", "have_gl"}
FUNCTIONS_WITHOUT_HANDLES |= {"get_apple_cgl_share_group"}
CLASSES_WITHOUT_HANDLES = {
    "DevicePointerEXT", "DeviceTopologyAmd", "ImageFormat", "LocalMemory", "NameVersion",
    "_TestMemoryPool",
}  # fmt: skip
HOLD_SEVERAL = {"wait_for", "devices", "mem_objects", "svms", "programs", "headers"}


def compiled_members(cls):
    for name, member in vars(cls).items():
        parts = (member.fget, member.fset) if isinstance(member, property) else (member,)
        if any(map(is_compiled, parts)):
            yield name


def test_every_callable_of_the_compiled_layer_is_guarded_or_takes_no_handle():
    unguarded = set()
    for name, obj in vars(cl._cl).items():
        if is_compiled(obj):
            unguarded.add(name)
        elif isinstance(obj, type) and name not in CLASSES_WITHOUT_HANDLES:
            for cls in {obj, getattr(native, name)}:
                unguarded |= {f"{name}.{member}" for member in compiled_members(cls)}
    plain_data = r"_ErrorRecord\.(?!_program)|ImageDescriptor\.(?!buffer)|\w+\.__hash__"
    left = {name for name in unguarded if not re.match(plain_data, name)}
    # The descriptor's getter is a stub of pyopencl's; test_descriptor covers its setter.
    assert left - FUNCTIONS_WITHOUT_HANDLES == {"ImageDescriptor.buffer"}


def parameters(function):
    signature = function.__doc__.splitlines()[0].partition("(")[2].rpartition(") ->")[0]
    return re.findall(r"(?:^|, )(self|\w+(?=:))", signature)


def test_every_command_has_a_row_that_matches_pyopencls_signature():
    commands = {name: f for name, f in vars(native).items() if "enqueue" in name and is_compiled(f)}
    commands["MemoryMap.release"] = driver.unmap
    assert len(commands) > (25 if hasattr(cl, "SVM") else 20)
    for name, function in commands.items():
        assert SPECS[name].names == parameters(function), name


def test_the_positions_of_lists_match_pyopencls_signatures():
    checked = 0
    for name in ("link", "compile", "_build", "create_with_built_in_kernels"):
        guarded = getattr(cl._cl._Program, name)
        for position, parameter in enumerate(parameters(guarded)):
            if parameter in HOLD_SEVERAL:
                assert guarded._mb_lists[parameter] == position, name
                checked += 1
    assert checked == 6


def test_every_attribute_of_a_released_object_raises(make):
    obj = make()
    membrane.release(obj)
    names = [name for name in dir(type(obj)) if isinstance(getattr(type(obj), name), property)]
    names = [name for name in names if name[0] != "_" and name not in ("profile", "image")]
    assert len(names) >= 3
    for name in set(names) - {"persistent_unique_id"}:
        with pytest.raises(UseAfterReleaseError):
            getattr(obj, name)


HOST = np.zeros(16, np.float32)
BOX = {"origin": (0, 0), "region": (1, 1)}
RECT = {"buffer_origin": (0, 0), "host_origin": (0, 0), "region": (4, 1)}
USES = {
    "buffer": [
        lambda r, x: cl.enqueue_copy(r.queue, HOST, x),
        lambda r, x: cl.enqueue_copy(queue=r.queue, dest=x, src=HOST, is_blocking=False),
        lambda r, x: cl.enqueue_copy(r.queue, r.buffer(), x),
        lambda r, x: cl.enqueue_copy(r.queue, x, HOST, **RECT),
        lambda r, x: cl._cl._enqueue_read_buffer(queue=r.queue, mem=x, hostbuf=HOST),
        lambda r, x: cl.enqueue_fill_buffer(r.queue, x, np.int32(0), 0, 4),
        lambda r, x: cl.enqueue_map_buffer(r.queue, x, cl.map_flags.READ, 0, (1,), np.int32),
        lambda r, x: cl.enqueue_migrate_mem_objects(r.queue, iter([x])),
        lambda r, x: r.stamp(r.queue, (1,), None, x),
        lambda r, x: r.stamp.set_arg(0, x),
        lambda r, x: r.stamp.set_arg(arg_index=0, arg=x),
        lambda r, x: r.stamp.set_args(x),
        lambda r, x: x.get_sub_region(0, 128),
        lambda r, x: x[:128],
        lambda r, x: x.get_info(cl.mem_info.SIZE),
        lambda r, x: setattr(cl.ImageDescriptor(), "buffer", x),
        lambda r, x: membrane.unwrap(x),
    ],
    "image": [
        lambda r, x: cl.enqueue_copy(r.queue, HOST, x, **BOX),
        lambda r, x: cl.enqueue_fill_image(r.queue, x, HOST[:4], **BOX),
        lambda r, x: r.program.all_kernels()[0].set_arg(0, x),
    ],
    "event": [
        lambda r, x: x.wait(),
        lambda r, x: x.profile.start,
        lambda r, x: x.set_callback(0, print),
        lambda r, x: cl.wait_for_events([x]),
        lambda r, x: cl.wait_for_events((x,)),
        lambda r, x: cl.enqueue_marker(r.queue, {x}),
        lambda r, x: cl.enqueue_barrier(r.queue, wait_for=(each for each in [x])),
        lambda r, x: cl.enqueue_copy(r.queue, HOST, r.buffer(), wait_for=iter([x])),
        lambda r, x: r.stamp(r.queue, (1,), None, r.buffer(), wait_for=iter([x])),
    ],
    "user event": [lambda r, x: x.set_status(0)],
    "queue": [
        lambda r, x: x.finish(),
        lambda r, x: x.flush(),
        lambda r, x: cl.enqueue_copy(x, HOST, r.buffer()),
        lambda r, x: r.stamp(x, (1,), None, r.buffer()),
        lambda r, x: cl.tools.ImmediateAllocator(x),
    ],
    "context": [
        lambda r, x: cl.Buffer(x, RW, 4),
        lambda r, x: cl.Buffer(context=x, flags=RW, size=4),
        lambda r, x: cl.CommandQueue(x),
        lambda r, x: cl.UserEvent(x),
        lambda r, x: cl.Program(x, SOURCE).build(),
        lambda r, x: cl.get_supported_image_formats(x, RW, cl.mem_object_type.IMAGE2D),
        lambda r, x: membrane.budget(1, context=x),
    ],
    "kernel": [
        lambda r, x: x(r.queue, (1,), None, r.buffer()),
        lambda r, x: cl.Kernel.__call__(x, r.queue, (1,), None, r.buffer()),
        lambda r, x: cl.enqueue_nd_range_kernel(r.queue, x, (1,), None),
        lambda r, x: x.set_arg(0, None),
        lambda r, x: x.set_args(None),
        lambda r, x: x.set_scalar_arg_dtypes([None]),
        lambda r, x: x.get_work_group_info(0x11B0, r.queue.device),
    ],
    "program": [lambda r, x: cl.link_program(r.ctx, [x]), lambda r, x: x.all_kernels()],
    "sampler": [lambda r, x: cl.Kernel(r.program, "sample").set_arg(2, x)],
    "svm": [
        lambda r, x: cl.enqueue_copy(r.queue, x, HOST),
        lambda r, x: cl.enqueue_svm_memfill(r.queue, x, np.int32(0)),
        lambda r, x: cl._cl._enqueue_svm_migrate_mem(r.queue, [x], 0),
        lambda r, x: r.stamp(r.queue, (1,), None, x),
        lambda r, x: x.map_ro(r.queue),
        lambda r, x: x.as_buffer(r.ctx),
        lambda r, x: x.bind_to_queue(r.queue),
    ],
}
USES["pooled svm"] = USES["svm"]
USES["pooled buffer"] = USES["buffer"][:12]
USES["copy event"] = USES["event"]


@pytest.mark.parametrize("kind, use", [(kind, use) for kind in USES for use in USES[kind]])
def test_use_after_release_raises(rig, make, use):
    obj = make()
    membrane.release(obj)
    with pytest.raises(UseAfterReleaseError, match=re.escape(repr(obj))):
        use(rig, obj)


def test_descriptor(rig):
    descriptor, buffer = cl.ImageDescriptor(), rig.buffer()
    descriptor.image_type, descriptor.shape = cl.mem_object_type.IMAGE1D_BUFFER, (16,)
    descriptor.buffer = buffer
    layout = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    image = cl.Image(rig.ctx, RW, layout, desc=descriptor)
    assert image.buffer is buffer
    buffer.release()
    with pytest.raises(UseAfterReleaseError, match="the descriptor's buffer"):
        cl.Image(rig.ctx, RW, layout, desc=descriptor)


def test_a_map_is_released_once_and_checks_its_queue(rig):
    array, _ = cl.enqueue_map_buffer(rig.queue, rig.buffer(7), cl.map_flags.READ, 0, (4,), np.int32)
    assert isinstance(array.base, cl.MemoryMap) and array[0] == 7
    gone = cl.CommandQueue(rig.ctx)
    gone.release()
    with pytest.raises(UseAfterReleaseError):
        array.base.release(gone)
    with pytest.raises(TypeError):
        array.base.release("no queue")
    array.base.release(queue=rig.queue).wait()
    with pytest.raises(membrane.DoubleReleaseError):
        membrane.release(array.base)


def test_a_view_of_released_svm_is_safe_to_read_but_not_to_pass(svm_rig):
    svm = svm_rig.svm()
    for array, owner in ((svm.buf, svm), (a := cl.csvm_empty(svm_rig.ctx, 64, np.int32), a.base)):
        tag = cl.SVM(memoryview(array[8:]))
        array[:] = 3
        owner.release()
        assert array[0] == 3 and membrane.is_released(tag)
        with pytest.raises(UseAfterReleaseError):
            svm_rig.stamp(svm_rig.queue, (1,), None, tag)


def test_an_alias_of_a_pooled_block_ends_with_the_lease(rig):
    pool = rig.pool()
    for end in (lambda leases: leases[0].release(), list.clear):
        leases = [pool(4096)]
        alias = cl.Buffer.from_int_ptr(leases[0].int_ptr)
        assert type(alias) is cl.Buffer and alias == leases[0]
        end(leases)
        assert pool(4096) != alias
        with pytest.raises(UseAfterReleaseError, match="went back to its pool"):
            rig.first(alias)


def test_a_pyopencl_outside_the_range_is_named():
    with pytest.raises(ImportError, match=r"supports pyopencl 2025\.1 to .*not 2024\.3"):
        requirements.check_version((2024, 3))
    with pytest.warns(RuntimeWarning, match=r"not 2099\.1"):
        requirements.check_version((2099, 1))


def test_odd_calls_get_pyopencls_own_answer(rig):
    assert cl._cl._enqueue_barrier(rig.queue) is None
    with pytest.raises(TypeError, match="incompatible function arguments"):
        cl.enqueue_nd_range_kernel(rig.queue, "no kernel", (1,), None)
    with pytest.raises(TypeError, match="a kind is a class"):
        membrane.live(3)


def test_a_native_descriptor_refuses_a_released_buffer(rig):
    descriptor, buffer = native.ImageDescriptor(), rig.buffer()
    descriptor.buffer = buffer
    buffer.release()
    with pytest.raises(UseAfterReleaseError):
        descriptor.buffer = buffer
