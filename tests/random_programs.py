"""Run random correct programs in plain pyopencl, and print what each reads back.

Usage: python random_programs.py FIRST_SEED COUNT. Whoever runs it may import membrane first.
Every command waits for the last one on the same memory, and the host opens only the user events
that it is about to wait for. So a needless dependency hangs, and a missing one gives wrong numbers.
"""

import random
import sys
import zlib
from dataclasses import dataclass, field

import numpy as np
import pyopencl as cl
from support import COMPLETE, OUT_OF_ORDER, RW, USE_HOST, Rig

SOURCE = """
kernel void stir(global uint *to, global const uint *from, uint salt) {
    uint v = from[get_global_id(0)];
    for (int i = 0; i < ROUNDS; i++) v = v * 1664525u + salt;
    to[get_global_id(0)] += v;
}
"""
rig = Rig()
# Long enough for work to be left pending. A simulator leaves it pending anyway, and is slow.
N, ROUNDS = (4096, 200) if rig.offers("threads") else (64, 1)
program = cl.Program(rig.ctx, SOURCE).build([f"-DROUNDS={ROUNDS}"])


@dataclass
class Work:
    """Events, and the user events that they depend on."""

    events: list = field(default_factory=list)
    gates: frozenset = frozenset()

    def __add__(self, other):
        return Work(self.events + other.events, self.gates | other.gates)


@dataclass
class Memory:
    sort: str
    handle: object
    last: Work


class Program:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        orders = [0, 0, OUT_OF_ORDER if rig.offers("busy out-of-order queues") else 0]
        self.queues = {cl.CommandQueue(rig.ctx, properties=each): frozenset() for each in orders}
        self.pools = {"pooled": rig.pool(cl.CommandQueue(rig.ctx))}
        self.sorts = ["plain", "host", "part", "pooled", "pooled"]
        if rig.has_svm:
            self.pools["pooled svm"] = rig.svm_pool()
            self.sorts += ["svm", "pooled svm"]
        self.left_in_pool = {}  # by address
        self.kernels = [cl.Kernel(program, "stir"), cl.Kernel(program, "stir")]
        self.kernels[1].set_scalar_arg_dtypes([None, None, np.uint32])
        self.memories, self.downloads, self.unset, self.seen = [], [], set(), []

    def enqueue(self, memories, command):
        queue = self.rng.choice(list(self.queues))
        before = sum((memory.last for memory in memories), Work(gates=self.queues[queue]))
        if rig.offers("threads") and self.rng.random() < 0.08:
            self.unset.add(gate := cl.UserEvent(rig.ctx))
            before += Work([gate], frozenset([gate]))
        work = Work([command(queue, before.events)], before.gates)
        queue.flush()
        self.queues[queue] = work.gates
        for memory in memories:
            memory.last = work
        return work

    def open(self, gates):
        for gate in gates & self.unset:
            gate.set_status(COMPLETE)
        self.unset -= gates

    def wait(self, work):
        self.open(work.gates)
        for event in work.events:
            event.wait()

    def create(self):
        sort, earlier = self.rng.choice(self.sorts), Work()
        if sort in self.pools:
            handle = self.pools[sort](4 * N)
            earlier = self.left_in_pool.pop(sort, earlier)
            self.left_in_pool[sort] = earlier  # any of the pool's blocks may be the next one
        elif sort == "svm":
            handle = rig.svm(4 * N)
        elif sort == "host":
            host = np.zeros(N + 1024, np.uint32)
            start = -host.ctypes.data % 4096 // 4
            handle = cl.Buffer(rig.ctx, USE_HOST, hostbuf=host[start : start + N])
        else:
            handle = cl.Buffer(rig.ctx, RW, 4 * N * (1 + (sort == "part")))
            handle = handle[4 * N :] if sort == "part" else handle
        memory, value = Memory(sort, handle, earlier), np.uint32(self.rng.randrange(1 << 32))
        self.enqueue([memory], lambda q, w: cl.enqueue_fill(q, handle, value, 4 * N, wait_for=w))
        self.memories.append(memory)

    def drop(self):
        memory = self.memories.pop(self.rng.randrange(len(self.memories)))
        if memory.sort in self.pools:
            self.left_in_pool[memory.sort] += memory.last
        elif memory.sort in ("host", "svm"):
            self.wait(memory.last)
        if self.rng.random() < 0.5:
            memory.handle.release()

    def launch(self):
        to, source = self.rng.sample(self.memories, 2)
        kernel, salt = self.rng.choice(self.kernels), np.uint32(self.rng.randrange(1 << 32))
        args = to.handle, source.handle, salt

        def in_two_steps(queue, waits):
            kernel.set_args(*args)
            return cl.enqueue_nd_range_kernel(queue, kernel, (N,), None, wait_for=waits)

        def at_once(queue, waits):
            return kernel(queue, (N,), None, *args, wait_for=waits)

        self.enqueue([to, source], self.rng.choice([at_once, at_once, in_two_steps]))

    def download(self, memory=None):
        memory, host = memory or self.rng.choice(self.memories), np.zeros(N, np.uint32)
        size = {"byte_count": 4 * N} if "svm" in memory.sort else {}

        def copy(queue, waits):
            return cl.enqueue_copy(
                queue, host, memory.handle, is_blocking=False, wait_for=waits, **size
            )

        self.downloads.append((host, self.enqueue([memory], copy)))

    def edit_through_a_map(self):
        memory, arrays = self.rng.choice(self.memories), []
        if "svm" in memory.sort:
            return

        def map_it(queue, waits):
            flags = cl.map_flags.READ | cl.map_flags.WRITE
            array, event = cl.enqueue_map_buffer(
                queue, memory.handle, flags, 0, N, np.uint32, wait_for=waits, is_blocking=False
            )
            arrays.append(array)
            return event

        self.wait(self.enqueue([memory], map_it))
        arrays[0] ^= 0x55
        self.enqueue([memory], arrays[0].base.release)

    def look(self):
        if self.downloads:
            host, work = self.downloads.pop(self.rng.randrange(len(self.downloads)))
            self.wait(work)
            self.seen.append(zlib.crc32(host))

    def run(self):
        steps = [self.create] * 4 + [self.drop] * 3 + [self.launch] * 6
        steps += [self.download, self.edit_through_a_map, self.look]
        for _ in range(150):
            (self.rng.choice(steps) if len(self.memories) > 2 else self.create)()
        for memory in self.memories:
            self.download(memory)
        while self.downloads:
            self.look()
        self.open(frozenset(self.unset))
        for queue in self.queues:
            queue.finish()
        return self.seen


first, count = map(int, sys.argv[1:3])
for seed in range(first, first + count):
    print(seed, *Program(seed).run(), flush=True)
if "membrane" in sys.modules:
    stats = sys.modules["membrane"].stats()
    assert stats.device_bytes == stats.pool_bytes == stats.pending_bytes == 0 == stats.host_bytes
