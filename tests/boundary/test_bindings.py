"""A kernel remembers its arguments, and does not keep them alive."""

import gc
import weakref

import numpy as np
import pyopencl as cl
import pytest
from support import C

import membrane
from membrane import UseAfterReleaseError
from membrane.boundary.objects import kernels

MEMORY = ["buffer", "host buffer", "sub-buffer", "pooled buffer", "svm", "pooled svm"]


def typed_set_args(rig, kernel, memory):
    kernel.set_scalar_arg_dtypes([None])
    kernel.set_args(memory)


WAYS = {
    "set_arg": lambda rig, kernel, memory: kernel.set_arg(0, memory),
    "set_args": lambda rig, kernel, memory: kernel.set_args(memory),
    "typed set_args": typed_set_args,
    "call": lambda rig, kernel, memory: kernel(rig.queue, (1,), None, memory).wait(),
    "native": lambda rig, kernel, memory: membrane.unwrap(kernel).set_arg(0, memory),
}


@pytest.fixture
def kernel(rig):
    return cl.Kernel(rig.program, "stamp")


def launch(rig, kernel):
    cl.enqueue_nd_range_kernel(rig.queue, kernel, (1,), None).wait()


@pytest.mark.parametrize("kind", MEMORY)
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("fate", ["released", "dropped"])
@pytest.mark.sampled(7)
@pytest.mark.unmeasured
def test_a_launch_with_a_dead_argument_raises(rig, kernel, make, way, fate, no_gc):
    memory = make()
    WAYS[way](rig, kernel, memory)
    launch(rig, kernel)
    assert rig.first(memory) == 99
    name = repr(memory)[:-1]
    if fate == "released":
        memory.release()
    else:
        gone = weakref.ref(memory)
        del memory
        assert gone() is None
    with pytest.raises(UseAfterReleaseError, match=f"argument 0 of kernel 'stamp', {name}"):
        launch(rig, kernel)
    kernel.set_arg(0, replacement := rig.buffer())
    launch(rig, kernel)
    assert rig.first(replacement) == 99


def test_a_clone_has_its_own_copy_of_the_bindings(need, kernel):
    rig = need("kernel clones")
    kernel.set_arg(0, old := rig.buffer())
    clone = kernel.clone()
    kernel.set_arg(0, new := rig.buffer())
    old.release()
    launch(rig, kernel)
    assert rig.first(new) == 99
    with pytest.raises(UseAfterReleaseError):
        launch(rig, clone)


def test_images_and_samplers_are_bound_too(rig):
    kernel, out = cl.Kernel(rig.program, "sample"), rig.buffer()
    for index in (1, 2):
        args = [out, rig.image(), rig.sampler()]
        kernel.set_args(*args)
        launch(rig, kernel)
        args[index] = None
        with pytest.raises(UseAfterReleaseError, match=f"argument {index}"):
            launch(rig, kernel)


def test_a_null_pointer_replaces_a_binding(rig):
    kernel = cl.Program(rig.ctx, "kernel void ignore(global int *p) {}").build().ignore
    for clear in (lambda: kernel.set_arg(0, None), lambda: kernel._set_arg_null(0)):
        kernel.set_arg(0, rig.buffer())
        clear()
        assert cl.enqueue_nd_range_kernel(rig.queue, kernel, (1,), None).wait() is None


@pytest.mark.parametrize("other_owner", ["sub-buffer", "native", "C", "C first"])
def test_a_dropped_wrapper_is_no_error_while_another_owner_has_the_object(rig, kernel, other_owner):
    buffer = rig.buffer()
    if other_owner == "sub-buffer":
        owner = buffer[:128]
    elif other_owner == "native":
        owner = membrane.unwrap(buffer)
    else:
        owner = C(buffer).retain()
    if other_owner == "C first":
        del buffer
        buffer = cl.Buffer.from_int_ptr(owner.address)
    kernel.set_arg(0, buffer)
    del buffer
    launch(rig, kernel)
    if isinstance(owner, C):
        assert rig.first(cl.Buffer.from_int_ptr(owner.address, retain=False)) == 99
    else:
        assert rig.first(owner) == 99
        del owner
        with pytest.raises(UseAfterReleaseError):
            launch(rig, kernel)


def test_a_sampler_that_c_owns_may_be_dropped(rig):
    kernel, args = cl.Kernel(rig.program, "sample"), [rig.buffer(), rig.image(), rig.sampler()]
    handle = C(args[2]).retain()
    kernel.set_args(*args)
    del args[2]
    launch(rig, kernel)
    assert rig.first(args[0]) == np.float32(0.5).view(np.int32)
    handle.release()


def test_reading_the_address_is_not_taken_for_ownership(rig, kernel):
    buffer = rig.buffer()
    assert buffer.int_ptr
    with rig.gate() as gate:
        kernel(rig.queue, (1,), None, buffer, wait_for=[gate])
        del buffer
    rig.queue.finish()
    with pytest.raises(UseAfterReleaseError):
        launch(rig, kernel)


@pytest.mark.parametrize("source", ["svm", "host"])
def test_an_svm_tag_is_disposable_but_its_memory_is_not(svm_rig, kernel, source):
    array = cl.fsvm_empty(svm_rig.ctx, 4, np.int32) if source == "svm" else np.zeros(4, np.int32)
    kernel._set_arg_svm(0, cl.SVM(array[1:]))
    launch(svm_rig, kernel)
    assert array[1] == 99
    del array
    with pytest.raises(UseAfterReleaseError):
        launch(svm_rig, kernel)


def test_a_finalizer_in_a_cycle_can_still_bind_launch_and_release(rig, kernel):
    results = []

    class Owner:
        def __del__(self):
            kernel.set_arg(0, self.buffer)
            launch(rig, kernel)
            results.append(rig.first(self.buffer))
            self.buffer.release()

    owner = Owner()
    owner.buffer, owner.cycle = rig.buffer(), owner
    del owner
    gc.collect()
    assert results == [99]


def test_launchers_of_generated_kernel_names_do_not_pile_up(rig, monkeypatch):
    monkeypatch.setattr(kernels, "_MOST_INVOKERS", 2)
    source = "".join(f"kernel void made{n}(global int *p) {{ *p = {n}; }}" for n in range(5))
    program, buffer = cl.Program(rig.ctx, source).build(), rig.buffer()
    for n in range(5):
        cl.Kernel(program, f"made{n}")(rig.queue, (1,), None, buffer)
        assert rig.first(buffer) == n and len(kernels._untyped) <= 2
