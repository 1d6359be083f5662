import pyopencl as cl
import pyopencl.array as cla
from support import np, python

from membrane.boundary.arguments import Arguments


def test_the_fast_path_and_plain_pyopencl_agree():
    plain, ours = (python("-c", f"{first}import launches") for first in ("", "import membrane; "))
    assert plain.returncode == ours.returncode == 0, plain.stderr + ours.stderr
    assert ours.stdout.splitlines() == plain.stdout.splitlines()
    assert plain.stdout.count(" Event ") > 100 and plain.stdout.count("Error ") > 100


def test_ordinary_launches_do_take_the_fast_path(rig, monkeypatch):
    slow = []
    monkeypatch.setattr(Arguments, "through_pyopencl", lambda *args: slow.append(args))
    untyped, typed = cl.Kernel(rig.program, "put"), cl.Kernel(rig.program, "put")
    typed.set_scalar_arg_dtypes([None, np.int32])
    for kernel, memory in ((untyped, rig.buffer()), (typed, rig.pool()(64))):
        kernel(rig.queue, (1,), None, memory, np.int32(5))
        assert rig.first(memory) == 5
    array = cla.to_device(rig.queue, np.ones(4, np.complex64))
    assert (array * 2j + array).get()[0] == 1 + 2j and not slow
    untyped(rig.queue, (1,), None, "no buffer", np.int32(5))
    assert len(slow) == 1
