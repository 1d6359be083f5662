"""No driver here shares with OpenGL, so pyopencl's class is played by one that makes a buffer."""

from support import script

PRELUDE = """
from support import *
Buffer = [cl.Buffer]
class GLBuffer(cl.Buffer):
    def __init__(self, context, flags, bufobj):
        Buffer[0].__init__(self, context, flags, bufobj * MIB)
    def get_gl_object_info(self):
        return 0x2000, 1
cl._cl.GLBuffer = cl.GLBuffer = GLBuffer
import membrane
rig = Rig()
"""


def test_a_hard_budget_refuses_a_gl_object():
    output = script(
        """
        membrane.budget(hard="3 MiB")
        kept = cl.GLBuffer(rig.ctx, RW, 2)
        try:
            cl.GLBuffer(rig.ctx, RW, 2)
        except membrane.BudgetExceededError as error:
            print(error.requested // MIB, membrane.stats().peak_device_bytes // MIB)
        """,
        PRELUDE,
    )
    assert output == "2 2\n"


def test_from_int_ptr_gives_the_gl_objects_wrapper_the_methods_of_a_buffer():
    script(
        """
        shared = cl.GLBuffer(rig.ctx, RW, 1)
        assert not isinstance(shared, cl.Buffer)
        buffer = cl.Buffer.from_int_ptr(shared.int_ptr)
        assert buffer is shared and isinstance(buffer, cl.Buffer)
        assert isinstance(buffer, cl.GLBuffer)
        assert buffer.get_sub_region(0, 128).size == 128 and buffer.get_gl_object_info()
        handle = C(buffer).retain()
        buffer.release()
        assert handle.count() == 1
        """,
        PRELUDE,
    )
