"""Programs that hold many objects, or much memory, and do not leak."""

CLEAN = {
    "a loop of temporaries": """
        x = cla.zeros(queue, 64, np.float32)
        for _ in range(200):
            x = 0.5 * (x + 1)
    """,
    "cached kernels": """
        for dtype in "bBhHiIlLfd":
            cla.zeros(queue, 4, dtype) + 1
    """,
    "the kernels of one program": """
        source = "".join(f"kernel void k{i}(global int *p) {{ *p = {i}; }}" for i in range(12))
        program = cl.Program(ctx, source).build()
        kernels, by_name = program.all_kernels(), [cl.Kernel(program, f"k{i}") for i in range(12)]
    """,
    "sizes that peter out": """
        levels = []
        for level in range(12):
            levels.append(cl.Buffer(ctx, RW, 64 * MIB >> 2 * level))
            work(levels[-1])
    """,
    "the events of copies from an array that is held anyway": """
        host, buffer, events = np.ones((10, 4 * MIB), np.uint8), cl.Buffer(ctx, RW, 4 * MIB), []
        for row in host:
            events.append(cl.enqueue_copy(queue, buffer, row))
    """,
    "the events of an upload in chunks": """
        host, buffer = np.ones((200, 4096), np.uint8), cl.Buffer(ctx, RW, 200 * 4096)
        events = []
        for number, row in enumerate(host):
            where = {"dst_offset": number * 4096, "is_blocking": False}
            events.append(cl.enqueue_copy(queue, buffer, row, **where))
        cl.wait_for_events(events)
        """,
    "the events of a download in chunks, each waited for": """
        host, buffer = [np.ones(4096, np.uint8) for _ in range(64)], cl.Buffer(ctx, RW, 4096)
        events = [cl.enqueue_copy(queue, part, buffer, is_blocking=False) for part in host]
        for event in events:
            event.wait()
        """,
    "a user event for each step": """
        side, gate = cl.CommandQueue(ctx), cl.UserEvent(ctx)
        for _ in range(200):
            rig.stamp(side, (1,), None, rig.buffer(0, 65536), wait_for=[gate])
            gate, earlier = cl.UserEvent(ctx), gate
            cl.enqueue_marker(side, [gate])
            earlier.set_status(COMPLETE)
        import atexit; atexit.register(side.finish); atexit.register(gate.set_status, COMPLETE)
    """,
    "one batch behind a user event": """
        side = cl.CommandQueue(ctx)
        with rig.gate() as gate:
            for _ in range(200):
                rig.stamp(side, (1,), None, rig.buffer(0, 65536), wait_for=[gate])
        side.finish()
    """,
    "an array's own events": """
        x = cla.zeros(queue, 64, np.float32)
        for _ in range(11):
            x += 1
    """,
    "the events of many arrays": """
        fields = [cla.zeros(queue, 64, np.float32) for _ in range(30)]
        for _ in range(10):
            for field in fields:
                field += 1
    """,
    "a working set": """
        weights = [rig.buffer() for _ in range(40)]
        for _ in range(1000):
            rig.stamp(queue, (1,), None, weights[0])
        queue.finish()
    """,
    "loaded once, and used once": """
        bank = [cla.to_device(queue, np.full(1024, k, np.float32)) for k in range(40)]
        image = cla.zeros(queue, 1024, np.float32)
        for taps in bank:
            image = image + taps
    """,
    "loaded once, then other work": """
        kept = [rig.buffer() for _ in range(100)]
        for _ in range(300):
            rig.buffer()
    """,
    "loaded once, large, in a local": """
        def main():
            layers = [cl.Buffer(ctx, RW, 16 * MIB) for _ in range(8)]
            for _ in range(10):
                for layer in layers:
                    work(layer)
        main()
    """,
    "loaded in stages": """
        stages = []
        for _ in range(2):
            stages.append([rig.buffer() for _ in range(30)])
            work()
        for _ in range(200):
            work(stages[0][0])
    """,
    "loaded on demand": """
        tiles = {}
        for step in range(400):
            key = step * 7 % 40
            if key not in tiles:
                tiles[key] = rig.buffer()
            work(tiles[key])
    """,
    "loaded at random": """
        tiles = collections.defaultdict(rig.buffer)
        for key in np.random.default_rng(0).integers(0, 50, 600):
            work(tiles[key])
    """,
    "batches": """
        for _ in range(10):
            batch = [rig.buffer() for _ in range(50)]
            for buffer in batch:
                work(buffer)
            batch.clear()
    """,
    "batches, of which the last is still there": """
        batch = []
        for step in range(230):
            if step % 60 == 0:
                batch.clear()
            batch.append(rig.buffer())
            work()
    """,
    "batches in a function": """
        def epoch():
            saved = []
            for _ in range(40):
                saved.append(cl.Buffer(ctx, RW, MIB))
                work(saved[-1])
        for _ in range(3):
            epoch()
    """,
    "one batch at the end": """
        def save():
            parts = []
            for _ in range(50):
                parts.append(rig.buffer())
                work(parts[-1])
        def main():
            for _ in range(300):
                work()
            save()
        main()
    """,
    "one list that is made and dropped": "len([cl.Buffer(ctx, RW, MIB) for _ in range(50)])",
    "batches that replace each other": """
        for _ in range(6):
            population = [rig.buffer() for _ in range(40)]
            work(population[0])
    """,
    "a forward and a backward pass": """
        for _ in range(4):
            tape = []
            for _ in range(40):
                tape.append(rig.buffer())
                work(tape[-1])
            while tape:
                work(tape.pop())
    """,
    "a pyramid": """
        for _ in range(5):
            levels = [cl.Buffer(ctx, RW, 16 << level) for level in range(20)]
            work(levels[0])
    """,
    "a grid that is refined": """
        grid = rig.buffer()
        for _ in range(12):
            finer = cl.Buffer(ctx, RW, 2 * grid.size)
            cl.enqueue_copy(queue, finer, grid, byte_count=grid.size)
            grid = finer
            for _ in range(10):
                work(grid)
    """,
    "a scratch buffer that follows the largest input": """
        scratch = rig.buffer()
        for size in np.random.default_rng(0).integers(1, MIB, 300):
            if size > scratch.size:
                scratch = cl.Buffer(ctx, RW, int(size))
            work(scratch)
    """,
    "a ring": """
        ring = collections.deque(maxlen=50)
        for _ in range(400):
            ring.append(rig.buffer())
    """,
    "a ring that is not full yet": """
        ring = collections.deque(maxlen=500)
        for _ in range(100):
            ring.append((rig.buffer(), cl.CommandQueue(ctx)))
            work()
    """,
    "a ring of slots": """
        slots = [None] * 64
        for step in range(60):
            slots[step % 64] = rig.buffer()
            work()
    """,
    "a window that is trimmed by hand": """
        window = []
        for _ in range(120):
            window.append(rig.buffer())
            del window[:-100]
            work()
    """,
    "a cache that is trimmed by hand": """
        cache = collections.OrderedDict()
        for step in range(300):
            cache[step] = rig.buffer()
            if len(cache) > 64:
                cache.popitem(last=False)
    """,
    "a bounded cache that is not full yet": """
        @functools.lru_cache(maxsize=256)
        def mask(k):
            return cla.zeros(queue, 1024, np.float32)
        for k in range(100):
            (mask(k) + 1).get()
    """,
    "a bounded cache on a method, in a local": """
        class Plan:
            def __init__(self):
                self.table = cl.Buffer(ctx, RW, MIB)
            @functools.lru_cache
            def size(self):
                return self.table.size
        def main():
            for _ in range(60):
                Plan().size()
                work()
        main()
    """,
    "a bounded queue": """
        import queue as queues
        todo = queues.Queue(100)
        for _ in range(60):
            todo.put(rig.buffer())
    """,
    "a weak cache": """
        cache = weakref.WeakValueDictionary()
        for step in range(100):
            cache[step] = buffer = rig.buffer()
            work(buffer)
    """,
    "released, though the wrappers are kept": """
        done = []
        for _ in range(100):
            done.append(rig.buffer())
            work(done[-1])
            done[-1].release()
    """,
    "copies of slices": """
        corners = []
        for _ in range(50):
            corners.append(cla.zeros(queue, MIB, np.uint8)[:4].get())
    """,
    "maps that are undone": """
        sums = []
        for _ in range(50):
            view, _ = cl.enqueue_map_buffer(queue, rig.buffer(), cl.map_flags.READ, 0, 4, "i")
            sums.append(view[:2].copy())
            view.base.release()
    """,
    "C code that gives its references back": """
        for _ in range(50):
            buffer = cl.Buffer(ctx, RW, MIB)
            handle = C(buffer).retain()
            work(buffer)
            del buffer
            work()
            handle.release()
    """,
    "addresses that are only read, under queued work": """
        for _ in range(100):
            buffer = cl.Buffer(ctx, RW, MIB)
            rig.stamp(queue, (1,), None, buffer)
            assert buffer.int_ptr
        queue.finish()
    """,
    **{
        f"addresses that are only read, under {count} commands that are held up": f"""
            for _ in range(4):
                work(rig.buffer())
            with rig.gate() as gate:
                for _ in range({count}):
                    buffer = cl.Buffer(ctx, RW, MIB)
                    rig.stamp(queue, (1,), None, buffer, wait_for=[gate])
                    assert buffer.int_ptr
            queue.finish()
        """
        for count in (6, 50)
    },
    "adopted from C with its reference": """
        create = C.library.clCreateBuffer
        create.restype = ctypes.c_void_p
        for _ in range(50):
            address = create(ctypes.c_void_p(ctx.int_ptr), 1, ctypes.c_size_t(MIB), None, None)
            work(cl.Buffer.from_int_ptr(address, retain=False))
    """,
    "a pool at work": """
        pool = rig.pool()
        for _ in range(50):
            [pool(MIB) for _ in range(4)]
    """,
    "a pool that is emptied": """
        pool = rig.pool()
        for size in range(1, 60):
            pool(size * MIB // 8)
            if size % 3 == 0:
                pool.free_held()
    """,
    "one call that makes many named things": """
        def set_up():
            return {name: rig.buffer() for name in "abcdefghijkl"}
        state = set_up()
        source = "".join(f"kernel void {name}() {{}}" for name in state)
        kernels = cl.Program(ctx, source).build().all_kernels()
    """,
    "a context for each job, with the caches cleared": """
        for _ in range(5):
            cla.zeros(cl.CommandQueue(cl.Context(ctx.devices)), 4, np.float32).get()
            cl.tools.clear_first_arg_caches()
    """,
    "errors that are kept as text": """
        def attempt():
            raise ValueError(rig.buffer().size)
        errors = []
        for _ in range(50):
            try:
                attempt()
            except ValueError as error:
                errors.append(str(error))
    """,
    "rounds of threads": """
        turn, together = threading.Lock(), threading.Barrier(3)
        def serve():
            parts = []
            for _ in range(20):
                together.wait()
                with turn:
                    parts.append(rig.buffer())
        for _ in range(3):
            threads = [threading.Thread(target=serve) for _ in range(3)]
            [thread.start() for thread in threads], [thread.join() for thread in threads]
    """,
    "a thread for each request": """
        def serve():
            parts = [rig.buffer() for _ in range(10)]
            work(parts[0])
        for _ in range(20):
            (thread := threading.Thread(target=serve)).start()
            thread.join()
    """,
}
