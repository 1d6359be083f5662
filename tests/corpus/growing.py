"""Objects that pile up under a holder without a bound."""

LEAKING = {
    "an attribute": (
        """
        class Model:
            states = None
        model, x = Model(), cla.zeros(queue, 1024, np.float32)
        model.states = {}
        for step in range(20):
            x = model.states[step] = x + 1  # named
        """,
        ["1 leak found", "20 buffers, 80 KiB", "x = model.states[step] = x + 1",
         "__main__.model.states[0].base_data (through Model.states)"],
    ),
    "behind a user event": (
        """
        side, gate = cl.CommandQueue(ctx), cl.UserEvent(ctx)
        for _ in range(100):
            rig.stamp(side, (1,), None, cl.Buffer(ctx, RW, 65536), wait_for=[gate])  # named
            work()
        import atexit; atexit.register(gate.set_status, COMPLETE)
        """,
        ["1 leak found", "100 buffers", "waits for a user event", "set_status()"],
    ),
    "the events of copies from one array": (
        """
        host, buffer, events = np.ones(MIB, np.uint8), cl.Buffer(ctx, RW, MIB), []
        for _ in range(100):
            events.append(cl.enqueue_copy(queue, buffer, host))  # named
        """,
        ["1 leak found.", "100 events: piling up"],
    ),
    "all the kernels of a program, again and again": (
        """
        kept = []
        for _ in range(10):
            kept.append(rig.program.all_kernels())  # named
        """,
        ["1 leak found", "30 kernels"],
    ),
    "one in many": (
        """
        kept = []
        for step in range(500):
            buffer = rig.buffer()  # named
            if step % 50 == 0:
                kept.append(buffer)
        """,
        ["1 leak found", "__main__.kept["],
    ),
    "a local of main": (
        """
        def main():
            plans = {}
            for step in range(60):
                plans[step / 10] = rig.buffer()  # named
                work()
        main()
        """,
        ["1 leak found", "60 buffers", "plans[0.0] (a local of main()", "Bound the cache"],
    ),
    "a local of main, before some closing work": (
        """
        def main():
            frames = []
            for _ in range(60):
                frames.append(cla.zeros(queue, 64, np.float32) + 1)  # named
            for _ in range(5):
                work()
        main()
        work()
        """,
        ["1 leak found", "60 buffers", "frames[0].base_data (a local of main()"],
    ),
    "few but large": (
        """
        scans = []
        for _ in range(5):
            scans.append(cl.Buffer(ctx, RW, 64 * MIB))  # named
            work()
        """,
        ["1 leak found, 320 MiB", "__main__.scans[0]"],
    ),
    "few but large, in a local": (
        """
        def main():
            scans = []
            for _ in range(6):
                scans.append(cl.Buffer(ctx, RW, 64 * MIB))  # named
                work()
        main()
        """,
        ["1 leak found, 384 MiB", "scans[0] (a local of main()"],
    ),
    "after a long set-up": (
        """
        for _ in range(600):
            work()
        late = []
        for _ in range(100):
            late.append(rig.buffer())  # named
            work()
        """,
        ["1 leak found", "__main__.late[0]"],
    ),
    "after a long set-up, in a local": (
        """
        def main():
            for _ in range(300):
                work()
            late = []
            for _ in range(60):
                late.append(rig.buffer())  # named
                work()
        main()
        """,
        ["1 leak found", "late[0] (a local of main()"],
    ),
    "beside a bank that was loaded once": (
        """
        bank, kept = [rig.buffer() for _ in range(200)], []
        for step in range(200):
            work(bank[step])
            if step % 5 == 0:
                kept.append(rig.buffer())  # named
        """,
        ["1 leak found", "40 buffers", "__main__.kept[0]"],
    ),
    "from the line that also fills a bounded cache": (
        """
        recent, kept = collections.deque(maxlen=30), []
        for step in range(200):
            (kept if step % 4 == 0 else recent).append(rig.buffer())  # named
        """,
        ["1 leak found", "__main__.kept["],
    ),
    "a few from each batch": (
        """
        best = []
        for epoch in range(30):
            batch = [rig.buffer() for _ in range(20)]  # named
            work()
            best.append(batch[0])
            del batch
        """,
        ["1 leak found", "30 buffers", "__main__.best["],
    ),
    "a backlog": (
        """
        todo = collections.deque()
        for _ in range(100):
            todo.extend(rig.buffer() for _ in range(3))  # named
            work(todo.popleft()), work(todo.popleft())
        """,
        ["1 leak found", "100 buffers", "__main__.todo["],
    ),
    "a queue that nobody reads": (
        """
        import queue as queues
        results = queues.Queue()
        for _ in range(40):
            results.put(rig.buffer())  # named
        """,
        ["1 leak found", "__main__.results.queue[0]"],
    ),
    "a chain": (
        """
        class State:
            def __init__(self, previous):
                self.previous, self.field = previous, rig.buffer(0, 4)  # named
        state = None
        for _ in range(3000):
            state = State(state)
        """,
        ["1 leak found", "3,000 buffers", "__main__.state(.previous 2,999 times).field", "Cut the"],
    ),
    "a chain of dicts": (
        """
        head = None
        for step in range(12):
            head = {"next": head, f"step{step}": rig.buffer()}  # named
        """,
        ["1 leak found", "12 buffers", "__main__.head"],
    ),
    "a chain of closures": (
        """
        def then(earlier, buffer):
            return lambda: (earlier, buffer)
        undo = None
        for _ in range(50):
            undo = then(undo, rig.buffer())  # named
        """,
        ["1 leak found", "__main__.undo", " times)"],
    ),
    "callbacks": (
        """
        class Bus:
            handlers = []
        class View:
            def __init__(self):
                self.pixels = rig.buffer()  # named
                Bus.handlers.append(self.redraw)
            def redraw(self): ...
        for _ in range(30):
            View()
        """,
        ["1 leak found", "__main__.Bus.handlers[0].__self__.pixels"],
    ),
    "a default argument": (
        """
        def remember(buffer, seen=[]):
            seen.append(buffer)
        for _ in range(30):
            remember(rig.buffer())  # named
        """,
        ["1 leak found", "__main__.remember.__defaults__[0][0]"],
    ),
    "exit handlers": (
        """
        import atexit
        for _ in range(30):
            atexit.register(rig.buffer().release)  # named
        """,
        ["1 leak found", "30 buffers"],
    ),
    "finalizers that keep their objects": (
        """
        class Plan:
            def __init__(self):
                self.table = rig.buffer()  # named
                weakref.finalize(self, self.close)
            def close(self): ...
        for _ in range(30):
            Plan()
        """,
        ["1 leak found", "30 buffers", "_registry"],
    ),
    "a cached method": (
        """
        class Filter:
            def __init__(self):
                self.taps = rig.buffer()  # named
            @functools.cache
            def length(self):
                return self.taps.size
        for _ in range(30):
            Filter().length()
        """,
        ["1 leak found", "__main__.Filter.length", "lru_cache(maxsize="],
    ),
    "one cache with several kinds under it": (
        """
        @functools.lru_cache(maxsize=None)
        def engine(n):
            own = cl.CommandQueue(ctx)  # named
            stamp = cl.Kernel(rig.program, "stamp")  # named
            return own, stamp, rig.buffer()  # named
        for n in range(20):
            engine(n)
        """,
        ["1 leak found", "20 buffers", "with 20 queues", "with 20 kernels", "__main__.engine"],
    ),
    "lists in a bounded cache": (
        """
        @functools.lru_cache(maxsize=4)
        def log_of(name):
            return []
        for step in range(90):
            log_of(step % 3).append(rig.buffer())  # named
        """,
        ["1 leak found", "90 buffers", "__main__.log_of"],
    ),
    "two holders": (
        """
        by_time, by_name = [], {}
        for n in range(30):
            by_name[f"frame{n}"] = buffer = rig.buffer()  # named
            by_time.append(buffer)
        """,
        ["1 leak found", "__main__.by_time[0]", "__main__.by_name['frame0']", "frees nothing"],
    ),
    "two causes": (
        """
        inputs, outputs = [], []
        for _ in range(30):
            inputs.append(rig.buffer())  # named
            outputs.append(rig.buffer(0, 64))  # named
        """,
        ["2 leaks found", "__main__.inputs[0]", "__main__.outputs[0]"],
    ),
    "many causes": (
        "kept = [[] for _ in range(13)]\nfor _ in range(10):\n"
        + "".join(f"    kept[{n}] += [rig.buffer(0, {n + 1})]\n" for n in range(13)),
        ["13 leaks found", "1. 10 buffers, 520 B", "10. 10 buffers", "... and 3 more, 240 B"],
    ),
    "many sites under one holder": (
        "kept = []\nfor _ in range(10):\n"
        + "".join(f"    kept += [rig.buffer(0, {n + 1})]\n" for n in range(13)),
        ["1 leak found", "480 B, made at p.py:", "with the objects of 2 more sites"],
    ),
    "tracebacks": (
        """
        def attempt():
            scratch = rig.buffer()  # named
            raise ValueError(scratch.size)
        errors = []
        for _ in range(30):
            try:
                attempt()
            except ValueError as error:
                errors.append(error)
        """,
        ["1 leak found", "__main__.errors[0].__traceback__", "Drop the traceback"],
    ),
    "suspended generators": (
        """
        def stream():
            window = rig.buffer()  # named
            yield window.size
        streams = []
        for _ in range(30):
            streams.append(stream())
            next(streams[-1])
        """,
        ["1 leak found", "__main__.streams[0]"],
    ),
    "a local of a generator": (
        """
        def frames():
            seen = []
            for _ in range(50):
                seen.append(rig.buffer())  # named
                yield seen[-1]
        for frame in frames():
            work(frame)
        """,
        ["1 leak found", "seen[0] (a local of frames()"],
    ),
    "a local of a coroutine": (
        """
        async def handle():
            await asyncio.sleep(0)
            return rig.buffer()  # named
        async def serve():
            answers = []
            for _ in range(50):
                answers.append(await asyncio.create_task(handle()))
        asyncio.run(serve())
        """,
        ["1 leak found", "answers"],
    ),
    "a local of a coroutine that is waiting at the end": (
        """
        async def serve(full):
            answers = {}
            for step in range(50):
                answers[step] = rig.buffer()  # named
                await asyncio.sleep(0)
            full.set_result(None)
            await asyncio.sleep(1000)
        loop = asyncio.new_event_loop()
        full = loop.create_future()
        task = loop.create_task(serve(full))
        loop.run_until_complete(full)
        """,
        ["1 leak found", "by answers[0] (a local of serve()", "Bound the cache"],
    ),
    "a local of a function that has failed": (
        """
        def serve(depth):
            if depth:
                return serve(depth - 1)
            answers = {}
            for step in range(50):
                answers[step] = rig.buffer()  # named
            raise MemoryError
        try:
            serve(6)
        except MemoryError as error:
            failure = error
        """,
        ["1 leak found", "by answers[0] (a local of serve()", "Bound the cache"],
    ),
    "a local of a thread": (
        """
        def serve():
            answers = []
            for _ in range(50):
                answers.append(rig.buffer())  # named
        threading.Thread(target=serve).start()
        """,
        ["1 leak found", "answers[0] (a local of serve()"],
    ),
    "locals of threads that end one by one": (
        """
        turn = threading.Lock()
        def serve(more):
            answers = []
            for step in range(40 + more):
                if step < 40:
                    together.wait()
                with turn:
                    answers.append(rig.buffer())  # named
                time.sleep(0.02 * (step >= 40))
        together = threading.Barrier(3)
        for more in (0, 5, 10):
            threading.Thread(target=serve, args=[more]).start()
        """,
        ["1 leak found", "answers[0] (a local of serve()"],
    ),
    "a history that is used at the end": (
        """
        history = []
        for _ in range(50):
            history.append(rig.buffer())  # named
            [work() for _ in range(5)]
        for state in history:
            work(state)
        """,
        ["1 leak found", "__main__.history[0]"],
    ),
    "thread-local storage": (
        """
        local = threading.local()
        local.scratch = []
        for _ in range(30):
            local.scratch.append(rig.buffer())  # named
        """,
        ["1 leak found", "__main__.local"],
    ),
    "futures": (
        """
        from concurrent.futures import ThreadPoolExecutor
        def render():
            return rig.buffer()  # named
        futures = []
        with ThreadPoolExecutor(1) as executor:
            for _ in range(40):
                futures.append(executor.submit(render))
                futures[-1].result()
        """,
        ["1 leak found", "__main__.futures[0]._result"],
    ),
    "an array of objects": (
        """
        kept = np.empty(0, object)
        for _ in range(30):
            kept = np.append(kept, [rig.buffer()])  # named
        """,
        ["1 leak found", "__main__.kept"],
    ),
    "images": (
        """
        album = set()
        for _ in range(30):
            album.add(rig.image())  # named
        """,
        ["1 leak found", "30 images", "__main__.album"],
    ),
    "pooled blocks": (
        """
        pool, kept = rig.pool(), []
        for _ in range(30):
            kept.append(cla.zeros(queue, 1024, np.float32, allocator=pool))  # named
        """,
        ["1 leak found", "30 pooled buffers", "__main__.kept[0].base_data"],
    ),
    "programs": (
        """
        built = {}
        for n in range(10):
            built[n] = cl.Program(ctx, f"kernel void k(global int *p) {{ *p = {n}; }}")  # named
            built[n].build()
        """,
        ["1 leak found", "10 programs", "__main__.built[0]"],
    ),
    "contexts in a list": (
        """
        contexts = []
        for _ in range(5):
            contexts.append(cl.Context(ctx.devices))  # named
        """,
        ["1 leak found", "5 contexts", "__main__.contexts[0]"],
    ),
    "contexts in pyopencl's caches": (
        """
        for _ in range(4):
            (cla.zeros(cl.CommandQueue(cl.Context(ctx.devices)), 4, "f") + 1).get()  # named
        """,
        ["1 leak found", "4 contexts", "pyopencl's kernel caches", "clear_first_arg_caches()"],
    ),
    "the events of copies of the same chunks, again and again": (
        """
        host, buffer, events = np.ones((16, 4096), np.uint8), cl.Buffer(ctx, RW, 4096), []
        for step in range(200):
            events.append(cl.enqueue_copy(queue, buffer, host[step % 16]))  # named
        """,
        ["1 leak found", "200 events"],
    ),
    "events without bytes": (
        """
        buffer, timings = rig.buffer(), []
        for _ in range(200):
            timings.append(rig.stamp(queue, (1,), None, buffer))  # named
        queue.finish()
        """,
        ["1 leak found", "200 events", "__main__.timings[0]"],
    ),
    "one buffer that is doubled when it is full": (
        """
        def main():
            store = rig.buffer(0, 4)
            for count in range(1, 400):
                if count * 16 > store.size:
                    larger = cl.Buffer(ctx, RW, 2 * store.size)  # named
                    cl.enqueue_copy(queue, larger, store, byte_count=store.size)
                    store = larger
                    del larger
                work()
        main()
        """,
        ["1 leak found", "copied into a larger one", "store (a local of main()"],
    ),
    "one array that is copied into a larger one": (
        """
        track = cla.zeros(queue, 1024, np.float32)
        for _ in range(40):
            track = cla.concatenate((track, cla.zeros(queue, 1024, np.float32)))  # named
        """,
        ["1 leak found", "copied into a larger one", "__main__.track.base_data"],
    ),
}  # fmt: skip
