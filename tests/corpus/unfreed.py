"""Memory that outlasts its use: it is pinned, viewed, pooled, retained or left to the collector."""

LEAKING = {
    "events that pin host arrays": (
        """
        buffer = rig.buffer()
        log = [cl.enqueue_copy(queue, buffer, np.zeros(512)) for _ in range(20)]  # named
        queue.finish()
        """,
        ["1 leak found", "20 events, 80 KiB: finished, but pinning", "__main__.log[0]", "wait()"],
    ),
    "arrays with their events": (
        "arrays = [cla.to_device(queue, np.zeros(512)) for _ in range(20)]  # named",
        ["1 leak found, 160 KiB", "20 buffers", "with 20 events", "__main__.arrays[0]"],
    ),
    "slices of arrays": (
        """
        corners = []
        for _ in range(20):
            corners.append(cla.zeros(queue, MIB, np.uint8)[:4])  # named
        """,
        ["1 leak found, 20 MiB", "kept by slices", "__main__.corners[0]", "Copy the slice"],
    ),
    "sub-buffers": (
        """
        headers = []
        for _ in range(20):
            whole = cl.Buffer(ctx, RW, MIB)  # named
            headers.append(whole.get_sub_region(0, 128))
            whole.release()
        """,
        ["1 leak found, 20 MiB", "kept by sub-buffers", "__main__.headers[0]", "Copy the part"],
    ),
    "maps": (
        """
        views = []
        for _ in range(20):
            buffer = cl.Buffer(ctx, RW, MIB)  # named
            views.append(cl.enqueue_map_buffer(queue, buffer, cl.map_flags.READ, 0, MIB, "B")[0])
        """,
        ["1 leak found, 20 MiB", "kept by their maps", "__main__.views[0]", "Unmap"],
    ),
    "slices of maps, in a local": (
        """
        def main():
            corners = []
            for _ in range(20):
                buffer = cl.Buffer(ctx, RW, MIB)  # named
                view, _ = cl.enqueue_map_buffer(queue, buffer, cl.map_flags.READ, 0, MIB, "B")
                corners.append(view[:4])
                buffer.release()
        main()
        """,
        ["1 leak found, 20 MiB", "slices of their maps", "corners[0]", "Copy the slice", "unmap"],
    ),
    "maps of one buffer": (
        """
        buffer, views = rig.buffer(), []
        for _ in range(40):
            views += cl.enqueue_map_buffer(queue, buffer, cl.map_flags.READ, 0, 4, "B")[:1]  # named
        """,
        ["1 leak found", "40 maps: never unmapped", "__main__.views[0]"],
    ),
    "host arrays under buffers": (
        """
        kept = []
        for _ in range(20):
            kept.append(cl.Buffer(ctx, USE_HOST, hostbuf=np.zeros(MIB, np.uint8)))  # named
        """,
        ["1 leak found, 20 MiB", "__main__.kept[0]"],
    ),
    "retained by C": (
        """
        for _ in range(20):
            buffer = cl.Buffer(ctx, RW, MIB)  # named
            C(buffer).retain()  # named
            work(buffer)
            buffer.release()
        """,
        ["1 leak found, 20 MiB", "but not freed", "address taken at", "compiled code"],
    ),
    "adopted from C with a reference too many": (
        """
        create = C.library.clCreateBuffer
        create.restype = ctypes.c_void_p
        for _ in range(20):
            address = create(ctypes.c_void_p(ctx.int_ptr), 1, ctypes.c_size_t(MIB), None, None)
            work(cl.Buffer.from_int_ptr(address))  # named
        """,
        ["1 leak found, 20 MiB", "retain=False"],
    ),
    "a pool that hoards": (
        """
        pools = {"scratch": rig.pool()}  # named
        for size in range(1, 20):
            pools["scratch"](size * MIB // 4)
        """,
        ["1 leak found", "1 pool", "held unused", "__main__.pools['scratch']", "free_held()"],
    ),
    "a pool that hoards, in a local": (
        """
        def main():
            pool = rig.pool()  # named
            for size in range(1, 40):
                pool(size * MIB // 4)
        main()
        """,
        ["1 leak found", "held unused", "pool (a local of main()"],
    ),
    **{
        f"cycles, {name}": (
            f"""
            class Node:
                def __init__(self):
                    self.buffer, self.peers = rig.buffer(), [self]  # named
            {before}
            for _ in range(300):
                Node()
            {after}
            """,
            ["1 leak found", "300 buffers", "by the cycle collector", "Node -> peers[0] -> Node"],
        )
        for name, before, after in [
            ("collected as it goes", "gc.set_threshold(100)", "gc.collect()"),
            ("collected all the time", "gc.set_threshold(40)", "gc.collect()"),
            ("collected once", "gc.disable()", "gc.collect()"),
            ("never collected", "gc.disable()", ""),
        ]
    },
}  # fmt: skip
