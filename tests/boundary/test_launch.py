import pytest
from support import python, script


def test_membrane_and_plain_pyopencl_agree():
    plain, ours = (python("-c", f"{first}import launches") for first in ("", "import membrane; "))
    assert plain.returncode == ours.returncode == 0, plain.stderr + ours.stderr
    for own, other in zip(ours.stdout.splitlines(), plain.stdout.splitlines(), strict=True):
        assert own.startswith(other) if "Error " in other else own == other  # it may be explained
    assert plain.stdout.count(" Event ") > 100 and plain.stdout.count("Error ") > 100


def test_a_launch_on_a_device_that_its_program_was_not_built_for(rig):
    if "Portable" not in rig.queue.device.platform.name:
        pytest.skip("only PoCL makes two devices of one")
    program = """
        import pytest
        first, second = devices = cl.get_platforms()[0].get_devices()
        ctx = cl.Context(devices)
        def launch(program, device):
            queue = cl.CommandQueue(ctx, device)
            for kernel in cl.Kernel(program, "stamp"), *program.all_kernels():
                kernel(queue, (1,), None, cl.Buffer(ctx, RW, 4)).wait()
        source = "kernel void stamp(global int *p) { *p = 1; }"
        for_one = cl.Program(ctx, source).build(devices=[first])
        launch(for_one, first)
        with pytest.raises(cl.LogicError, match="'stamp' was not built for") as caught:
            launch(for_one, second)
        assert caught.value.code == cl.status_code.INVALID_PROGRAM_EXECUTABLE
        launch(cl.Program(ctx, source).build(), second)
    """
    name = "cpu" if rig.queue.device.name.startswith("cpu") else "pthread"
    script(program, env={"POCL_DEVICES": f"basic {name}"})
