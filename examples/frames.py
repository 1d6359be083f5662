"""Read every frame back, by copy and by map, and see that nothing grows unseen."""

import gc
import sys

import numpy as np
import pyopencl as cl

import membrane

FRAMES = 10_000
ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
source = "kernel void draw(global int *p, int t) { p[get_global_id(0)] = t + get_global_id(0); }"
draw = cl.Program(ctx, source).build().draw
copied = np.empty(4, np.int32)
screen = cl.Buffer(ctx, cl.mem_flags.READ_WRITE, copied.nbytes)


def play(frames):
    """Return how many frames came back right, and what is held afterwards."""
    right = 0
    for t in range(frames):
        draw(queue, copied.shape, None, screen, np.int32(t))
        cl.enqueue_copy(queue, copied, screen)
        mapped, _ = cl.enqueue_map_buffer(queue, screen, cl.map_flags.READ, 0, 4, np.int32)
        with mapped.base:
            right += bool(mapped[3] == copied[3] == t + 3)
    queue.finish()
    gc.collect()
    return right, len(membrane.live()), screen.map_count, sys.getallocatedblocks()


_, wrappers, _, blocks = play(100)
right, wrappers_later, maps, blocks_later = play(FRAMES)
print("frames read correctly:", right)
print("more wrappers:", wrappers_later - wrappers)
print("open maps:", maps)
print("more Python allocations:", blocks_later - blocks)
