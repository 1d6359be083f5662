"""A correct program sees the same things with membrane as without."""

import pyopencl as cl
import pytest
from support import python, script

pytestmark = pytest.mark.sampled(4)

PLAIN = "from support import *\nrig = Rig()\nctx, queue = rig.ctx, rig.queue\n"


def same_either_way(source):
    # Both preludes have the same number of lines, so that warnings can be compared.
    plain = script(source, "pass\n" + PLAIN)
    assert plain and script(source, "import membrane\n" + PLAIN) == plain
    return plain


def test_warnings_and_the_lines_they_point_at():
    output = same_either_way("""
        import warnings
        layout = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            buffer = cl.Buffer(ctx, RW, 64)
            try:
                cl.Buffer(ctx, RW, hostbuf=np.zeros(4))
            except cl.LogicError:
                pass
            cl.tools.MemoryPool(cl.tools.DeferredAllocator(ctx))
            cl.Image(ctx, RW, layout, shape=(2, 2))
            cl.enqueue_copy(queue, buffer, np.zeros(1), device_offset=8)
            hash(cl.Program(ctx, SOURCE))
            hasattr(cl.Program(ctx, SOURCE), "stamp")
            rig.program.stamp, rig.program.stamp
            with cl.CommandQueue(ctx) as ended:
                pass
            ended.int_ptr
            ended.flush()
            cl.enqueue_copy(ended, buffer, np.zeros(1))
            rig.stamp(ended, (1,), None, buffer).wait()
        for w in caught:
            print(w.category.__name__, w.filename, w.lineno)
    """)
    assert len(output.splitlines()) >= 10


def test_names_and_docstrings():
    same_either_way("""
        for module in (cl, cl.tools):
            for name in sorted(vars(module)):
                obj = getattr(module, name)
                if name[0] != "_" and str(getattr(obj, "__module__", "")).startswith("pyopencl"):
                    print(name, getattr(obj, "__name__", None), obj.__module__, repr(obj.__doc__))
                    for member in dir(obj) if isinstance(obj, type) else ():
                        if member[0] != "_" and member != "release":
                            print(" ", member, repr(getattr(obj, member).__doc__))
    """)


def test_errors_of_pyopencls_own():
    same_either_way("""
        def attempt(action):
            try:
                action()
            except Exception as error:
                print(type(error).__name__, error.code if isinstance(error, cl.LogicError) else "")
        attempt(lambda: cl.Buffer(ctx, RW, 0))
        attempt(lambda: cl.Buffer(ctx, RW, -1))
        attempt(lambda: cl.Buffer(queue, RW, 4))
        attempt(lambda: cl.Buffer(ctx, USE_HOST, hostbuf=3))
        attempt(lambda: cl.Event())
        attempt(lambda: cl.Kernel(rig.program, "absent"))
        attempt(lambda: rig.program.absent)
        attempt(lambda: cl.Program(ctx, SOURCE).build().get_info(0))
        attempt(lambda: cl.enqueue_copy(queue, np.zeros(9999), rig.buffer()))
        attempt(lambda: cl.enqueue_copy(queue, np.zeros(1), rig.buffer(), nonsense=1))
        attempt(lambda: cl.enqueue_copy("queue", np.zeros(1), rig.buffer()))
        attempt(lambda: cl.enqueue_marker(queue, 3))
        attempt(lambda: cl.enqueue_marker(queue, [3]))
        attempt(lambda: cl.wait_for_events([]))
        attempt(lambda: rig.stamp.set_arg(5, rig.buffer()))
        attempt(lambda: rig.stamp.set_args())
        hasattr(cl, "Pipe") and attempt(lambda: cl.Pipe(ctx, RW, 4, 4, (1,)))
    """)


def test_subclasses_and_additions_work():
    same_either_way("""
        class Tagged(cl.Buffer):
            def __init__(self, tag):
                self.tag = tag
                super().__init__(ctx, RW, 64)
            def __repr__(self):
                return self.tag
        class Counting(cl.Kernel):
            def __call__(self, *args):
                print("launch")
                return super().__call__(*args)
        cl.Image.area = lambda self: self.width * self.height
        cl.Image.__name__ = "Renamed"
        buffer = Tagged("mine")
        Counting(rig.program, "stamp")(queue, (1,), None, buffer)
        plain_call = cl.Kernel.__call__
        cl.Kernel.__call__ = lambda self, *args: print("patched") or plain_call(self, *args)
        rig.stamp(queue, (1,), None, buffer)
        print(buffer, rig.first(buffer), rig.image().area(), isinstance(rig.buffer(), Tagged))
    """)


@pytest.mark.exhaustive
def test_programs_from_binaries_and_by_linking():
    same_either_way("""
        import warnings
        warnings.simplefilter("ignore")
        built = cl.Program(ctx, ctx.devices, rig.program.binaries).build()
        linked = cl.link_program(ctx, [cl.Program(ctx, SOURCE).compile()])
        built.stamp(queue, (1,), None, buffer := rig.buffer())
        print(rig.first(buffer), linked.num_kernels, built == built, built == linked)
    """)


BEFORE = """
from support import *
from pyopencl import Buffer, wait_for_events
import pyopencl.array as cla
rig = Rig()
ctx, queue = rig.ctx, rig.queue
def raises(error, action):
    try:
        action()
    except error:
        return True
"""


def test_objects_and_names_from_before_the_import():
    script(
        """
        class Old(cl.Buffer):
            def __init__(self):
                super().__init__(ctx, RW, 64)
        class OldImage(cl.Image):
            pass
        ctx.cache_dir = "kept"
        cl.Image.area = lambda self: self.width * self.height
        classes = (cl.Buffer, cl.Image)
        buffer, image, array = rig.buffer(), rig.image(), cla.zeros(queue, 4, np.int32)
        event = cl.enqueue_copy(queue, buffer, np.ones(1, "i"))
        typed = cl.Kernel(rig.program, "put")
        typed.set_scalar_arg_dtypes([None, np.int32])
        pool = rig.pool()
        block, (mapped, _) = pool(64), cl.enqueue_map_buffer(queue, rig.buffer(), 1, 0, (1,), "i")
        import membrane

        assert queue.context is membrane.wrap(ctx) and membrane.wrap(ctx).cache_dir == "kept"
        assert Buffer is cl.Buffer and isinstance(rig.buffer(), classes)
        assert wait_for_events([event, cl.enqueue_marker(queue)]) is None
        assert membrane.wrap(event).wait() is None and rig.image().area() == 16
        cl.Image.later = 1
        assert image.later == 1 and isinstance(image, cl.Image)
        for memory in (buffer, Old(), block, pool(64)):
            typed(queue, (1,), None, memory, 5)
            assert rig.first(memory) == 5
        assert (array + 1).get()[0] == 1 and rig.program.stamp.program is rig.program
        layout = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
        assert OldImage(ctx, RW, layout, shape=(2, 2), _through_create_image=True).width == 2

        queue.finish()
        typed.set_arg(0, buffer)
        handle = C(buffer).retain()
        cl.enqueue_nd_range_kernel(queue, typed, (1,), None).wait()
        membrane.wrap(buffer).release()
        assert handle.count() == 1 and membrane.is_released(buffer) and "released" in repr(buffer)
        assert buffer != rig.buffer() and "Context" in repr(ctx)
        for use in (lambda: buffer.size, lambda: rig.first(buffer),
                    lambda: cl.enqueue_nd_range_kernel(queue, typed, (1,), None)):
            assert raises(membrane.UseAfterReleaseError, use)
        for native in (image, block, mapped.base, typed):
            membrane.release(native)
            assert raises(membrane.DoubleReleaseError, native.release)
        del memory
        assert pool.active_blocks == 0
        """,
        BEFORE,
    )


def test_svm_from_before_the_import_outlasts_its_work(svm_rig):
    script(
        """
        svm, array, pool = rig.svm(64 * MIB), cl.fsvm_empty(ctx, 4, np.int32), rig.svm_pool()
        tag, block, dropped = cl.SVM(array), pool(64), rig.svm(64 * MIB)
        import membrane
        with rig.gate() as gate:
            rig.stamp.set_arg(0, svm)
            cl.enqueue_nd_range_kernel(queue, rig.stamp, (16 * MIB,), None, wait_for=[gate])
            rig.stamp(queue, (16 * MIB,), None, dropped)
            del dropped
            for memory in (tag, block):
                rig.stamp(queue, (4,), None, memory)
            svm.release()
            array.base.release()
        queue.finish()
        assert array[0] == 99 == rig.first(block)
        """,
        BEFORE,
    )


def test_a_librarys_own_launch_from_before_the_import_still_runs():
    output = script(
        """
        plain_call = cl.Kernel.__call__
        cl.Kernel.__call__ = lambda self, *args: print("traced") or plain_call(self, *args)
        import membrane
        cl.Kernel(rig.program, "stamp")(queue, (1,), None, buffer := rig.buffer())
        print(rig.first(buffer))
        """,
        BEFORE,
    )
    assert output == "traced\n99\n"


def test_installing_twice_changes_nothing():
    script("""
        import importlib
        buffer, before = rig.buffer(), dict(vars(cl))
        importlib.reload(membrane)
        for name in [name for name in sys.modules if name.startswith("membrane")]:
            del sys.modules[name]
        import membrane
        assert vars(cl) == before and buffer in membrane.live() and membrane.stats().device_bytes
    """)


def test_the_import_while_another_thread_imports():
    source = """
        import sys, types
        def trace(frame, event, arg):
            code, name = frame.f_code, f"other{len(sys.modules)}"
            if code.co_filename.endswith("install.py") and code.co_name != "_rebind":
                sys.modules[name] = types.ModuleType(name)
                return trace
        sys.settrace(trace)
        import membrane, pyopencl
        assert pyopencl.get_platforms()[0] is pyopencl.get_platforms()[0]
    """
    script(source, prelude="")


@pytest.mark.parametrize("module", ["rich", "jinja2", "cattrs"])
def test_report_libraries_are_imported_only_for_a_report(module):
    check = f"import sys, membrane; membrane.snapshot(); sys.exit({module!r} in sys.modules)"
    assert python("-c", check).returncode == 0


def test_a_saved_launch_follows_a_later_declaration_of_types():
    same_either_way("""
        launch, buffer = rig.put.__call__, rig.buffer()
        rig.put.set_scalar_arg_dtypes([None, np.int32])
        launch(queue, (1,), None, buffer, 5)
        print(rig.first(buffer))
    """)


def test_a_build_for_an_unknown_cpu_gets_a_hint(rig):
    for message, has_hint in (("unknown target CPU 'generic'", True), ("anything else", False)):
        with pytest.raises(cl.RuntimeError) as caught:
            cl.Program(rig.ctx, f'#error "{message}"\nkernel void f() {{}}').build()
        assert ("Install a current PoCL" in str(caught.value)) == has_hint
        assert caught.value.code == cl.status_code.BUILD_PROGRAM_FAILURE


def test_a_profiler_that_patches_the_enqueue_sees_every_launch():
    same_either_way("""
        enqueue = cl._cl.enqueue_nd_range_kernel
        def traced(queue, kernel, *args):
            print(kernel.function_name, kernel.num_args, kernel.context == ctx)
            return enqueue(queue, kernel, *args)
        cl._cl.enqueue_nd_range_kernel = traced
        rig.put(queue, (1,), None, buffer := rig.buffer(), np.int32(4))
        print(rig.first(buffer))
    """)
