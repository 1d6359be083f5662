"""Under the checks, a launch beyond the device's memory raises as a strict driver would."""

import pytest
from support import PRELUDE, script

pytestmark = pytest.mark.sampled(3)

SET_UP = (
    PRELUDE
    + """
import warnings
warnings.simplefilter("ignore")
room, table = queue.device.local_mem_size, queue.device.max_constant_buffer_size
def kernel(parameters, words=1):
    source = "kernel void f(global int *out%s) { volatile local int own[%d]; " % (parameters, words)
    body = "own[*out] = 1; *out = own[*out]; }"
    return cl.Kernel(programs.setdefault(source, cl.Program(ctx, source + body).build()), "f")
programs, out = {}, rig.buffer(0)
def refusal(launch):
    try:
        launch().wait()
    except cl.Error as error:
        assert type(error) is cl.RuntimeError and error.routine == "clEnqueueNDRangeKernel"
        assert error.code == cl.status_code.OUT_OF_RESOURCES
        return str(error)
def run(kernel, *args):
    cl.enqueue_fill_buffer(queue, out, np.int32(0), 0, 4)
    return refusal(lambda: kernel(queue, (1,), (1,), out, *args))
"""
)


def test_local_memory():
    script(
        """
        with membrane.check(replay="none"):
            text = run(kernel("", room // 2))
            assert text.count("bytes of local memory") == 1 and f"has {room:,};" in text, text
            both = kernel(", local int *more", room // 8)
            size = room // 2 + 1024
            assert f"{size:,} of them as LocalMemory" in run(both, cl.LocalMemory(size))
            for _ in range(2):  # the first launch's memory does not count for the second
                assert run(both, cl.LocalMemory(room // 3)) is None
            both.set_args(out, cl.LocalMemory(room))
            text = refusal(lambda: cl.enqueue_nd_range_kernel(queue, both, (1,), (1,)))
            assert "local memory" in text
            cl.enqueue_nd_range_kernel(queue, both, (0,), (1,), allow_empty_ndrange=True)
        found = membrane.hazards()
        assert {(each.rule, each.is_error) for each in found} == {("device-limit", False)}
        """,
        SET_UP,
    )


@pytest.mark.unmeasured
def test_all_of_local_memory_may_be_used():
    script(
        """
        source = "kernel void f(local char *a, local char *b) { *a = *b = 1; }"
        exact = cl.Program(ctx, source).build().f
        sizes = cl.LocalMemory(room - 1024), cl.LocalMemory(1024)
        with membrane.check(replay="none"):
            for _ in range(2):
                assert refusal(lambda: exact(queue, (1,), (1,), *sizes)) is None
            assert refusal(lambda: cl.enqueue_nd_range_kernel(queue, exact, (1,), (1,))) is None
        """,
        SET_UP,
    )


def test_constant_memory():
    script(
        """
        one = kernel(", constant int *table")
        with membrane.check(replay="none"):
            assert run(one, cl.Buffer(ctx, RW, table)) is None
            text = run(one, cl.Buffer(ctx, RW, table + 4))
            assert f"{table + 4:,} bytes for 'table' (int*) in constant memory" in text, text
            count = queue.device.max_constant_args + 1
            if count < 20:
                many = kernel("".join(f", constant int *t{at}" for at in range(count)))
                assert f"has {count} parameters in constant memory" in run(many, *[out] * count)
        """,
        SET_UP,
    )


@pytest.mark.parametrize("prelude", ["", "membrane.check(allow='device-limit', replay='none')"])
def test_otherwise_the_driver_decides(prelude):
    launch = "print(run(kernel(', constant int *table'), cl.Buffer(ctx, RW, table + 4)) is None)"
    assert script(f"{prelude}\n{launch}", SET_UP) == script(
        launch, SET_UP.replace("import membrane\n", "")
    )


@pytest.mark.unmeasured
def test_a_driver_that_checks_local_memory_gets_the_same_explanation():
    output = script(
        """
        more = kernel(", local int *more", 256)
        if queue.device.platform.name == "Portable Computing Language":
            membrane.check(replay="none")
        print(run(more, cl.LocalMemory(room)))
        """,
        SET_UP,
    )
    assert "bytes of local memory" in output and "in use" not in output


@pytest.mark.exhaustive
def test_a_kernel_that_the_user_cannot_mend_is_left_to_the_driver():
    """rusticl runs pyopencl's scan, which has more local memory than that driver allows."""
    script(
        """
        import pyopencl.array as cla
        from membrane.refusals import kernel_memory
        kernel_memory._local_size = lambda *_: 2 * room
        with membrane.check(replay="none"):
            assert cla.arange(queue, 9, dtype=np.int32).get()[-1] == 8
            assert not membrane.hazards() and "local memory" in run(kernel(""))
        """,
        SET_UP,
    )
