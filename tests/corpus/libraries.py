"""Programs on published libraries."""

REIKNA = """
        from reikna.algorithms import Transpose
        from reikna.cluda import ocl_api
        thread = ocl_api().Thread(queue)
        x = thread.to_device(np.ones((16, 16), np.float32))
        transpose = Transpose(x).compile(thread)
"""
LOOPY = """
        import loopy, warnings
        warnings.simplefilter("ignore")
        loops = loopy.make_kernel("{[i]: 0 <= i < n}", "out[i] = 2 * a[i]", lang_version=(2018, 2))
        double, x = loops.executor(ctx), cla.zeros(queue, 256, np.float32)
"""

LEAKING = {
    "reikna's results": (
        REIKNA + """
        results = []
        for _ in range(30):
            results.append(thread.empty_like(x))  # named
            transpose(results[-1], x)
        """,
        ["1 leak found", "30 buffers", "inside reikna/", "__main__.results[0]"],
    ),
    "reikna's plans": (
        REIKNA + """
        plans = []
        for _ in range(8):
            plans.append(Transpose(x).compile(thread))  # named
            plans[-1](thread.empty_like(x), x)
        """,
        ["1 leak found", "__main__.plans[", "times from the same source"],
    ),
    "loopy's results": (
        LOOPY + """
        def main():
            trajectory = [x]
            for _ in range(40):
                trajectory += double(queue, a=trajectory[-1])[1]  # named
        main()
        """,
        ["1 leak found", "40 buffers", "trajectory[1].base_data (a local of main()"],
    ),
    "pytools' memoized method": (
        """
        from pytools import memoize_method
        class Grid:
            @memoize_method
            def weights(self, time):
                return cla.zeros(queue, 256, np.float32)  # named
        grid = Grid()
        for step in range(40):
            grid.weights(step / 10)
        """,
        ["1 leak found", "__main__.grid._memoize_dic_weights", "Bound the cache"],
    ),
    "cachetools without a bound": (
        """
        import cachetools, math
        @cachetools.cached(cachetools.LRUCache(math.inf))
        def mask(k):
            return rig.buffer()  # named
        for k in range(40):
            work(mask(k))
        """,
        ["1 leak found", "40 buffers", "__main__.mask"],
    ),
}  # fmt: skip

CLEAN = {
    "reikna in a loop": REIKNA + """
        for _ in range(50):
            transpose(y := thread.empty_like(x), x)
            x = y
    """,
    "loopy in a loop": LOOPY + """
        for _ in range(50):
            _, (x,) = double(queue, a=x)
    """,
    "cachetools with a bound": """
        import cachetools
        @cachetools.cached(cachetools.TTLCache(100, 3600))
        def mask(k):
            return rig.buffer()
        for k in range(60):
            work(mask(k))
    """,
    "pyopencl's algorithms": """
        from pyopencl import clmath, clrandom
        for _ in range(20):
            x = clrandom.rand(queue, 64, np.float32)
            cla.cumsum(clmath.sin(x)).get(), cla.sum(x).get(), cla.max(x).get()
    """,
}  # fmt: skip
