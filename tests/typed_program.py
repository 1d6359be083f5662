"""What the public functions' hints promise.

tools/check_examples.py has mypy and pyright confirm each type, and test_docs.py each value.
"""

import warnings
from collections.abc import Sequence

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl._cl import _Program
from typing_extensions import assert_type

import membrane
import membrane.testing

ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
membrane.debug()
buffers = [cl.Buffer(ctx, cl.mem_flags.READ_WRITE, 64) for _ in range(2)]
array = cla.zeros(queue, 4, np.float32)
program = cl.Program(ctx, "kernel void f() {}")
program.build()
event = cl.enqueue_marker(queue)

assert_type(membrane.live(cl.Buffer), list[cl.Buffer])
assert_type(membrane.live(cl.Program), list[cl.Program])
assert_type(membrane.live((cl.Buffer, cl.Event)), list[cl.Buffer | cl.Event])
assert_type(membrane.wrap(queue, label="main"), cl.CommandQueue)
assert_type(membrane.wrap(array), cla.Array)
assert_type(membrane.wrap(buffers), list[cl.Buffer])
assert_type(membrane.wrap((queue, event)), tuple[cl.CommandQueue, cl.Event])
assert_type(membrane.retain(program), cl.Program)
assert_type(membrane.unwrap(queue), cl.CommandQueue)
assert_type(membrane.unwrap(buffers), list[cl.Buffer])
assert_type(membrane.unwrap(array), cl.MemoryObjectHolder | cl.SVMPointer | None)
assert_type(membrane.unwrap(program), _Program)
assert_type(membrane.unwrap([array]), Sequence[object])
assert_type(membrane.report(), str)
assert_type(membrane.stats().kinds["buffer"].bytes, int)
assert_type(membrane.budget(2e9, "3 GiB").soft, int | None)

for each in membrane.live():
    assert_type(membrane.is_released(each), bool)
for group in membrane.snapshot().by_site():
    assert_type(membrane.why_alive(group), str)
pile = [cl.Buffer(ctx, cl.mem_flags.READ_WRITE, 64) for _ in range(50)]
assert_type(membrane.leaks()[0], membrane.Leak)
assert_type(membrane.leaks()[0].site[0].line, int)

with membrane.check(replay="none"), warnings.catch_warnings(record=True):
    cla.empty(queue, 4, np.float32).get()
assert_type(membrane.hazards()[0], membrane.Hazard)
assert_type(membrane.hazards()[0].locations[0].role, str)

with membrane.scope() as scope:
    assert_type(scope.keep({"array": array}), dict[str, cla.Array])


@membrane.scope()
def first_size(arrays: list[cla.Array]) -> int:
    return arrays[0].nbytes


assert_type(first_size([array]), int)


def mistakes() -> None:
    """Each checker has to object to each line, or it reports the comment as needless."""
    membrane.release(np.zeros(3))  # type: ignore
    membrane.wrap("a label")  # type: ignore
    membrane.unwrap(None)  # type: ignore
    membrane.retain(buffers)  # type: ignore
    membrane.testing.assert_live(7)  # type: ignore
    membrane.live(cl.Event)[0].get_sub_region(0, 1)  # type: ignore
    membrane.live()[0].get_sub_region(0, 1)  # type: ignore
    membrane.no_such_function()  # type: ignore
