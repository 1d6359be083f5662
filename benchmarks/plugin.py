"""What ``pytest --membrane-leaks`` costs: python plugin.py [FOLDER ...]

With no folder it times suites of its own, of very short tests, at two sizes.
"""

import compileall
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ratios import spread

SUITE = """
import functools, types, numpy as np, pyopencl as cl, pyopencl.array as cla, pytest
queue, state = cl.CommandQueue(cl.create_some_context(interactive=False)), types.SimpleNamespace()

@functools.lru_cache(maxsize=8)
def operand(n):
    return cla.to_device(queue, np.full(1024, n, np.float32))

@pytest.mark.parametrize("n", range({count}))
def test_it(n):
    {body}
    assert result.get()[0] == 2 * n
"""
BODIES = {
    "keep nothing": "result = 2 * operand.__wrapped__(n)",
    "fill a bounded cache and replace a value": "result = state.last = 2 * operand(n)",
}


def seconds(folder, flag):
    start = time.perf_counter()
    command = [sys.executable, "-m", "pytest", "-q", flag]
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True, timeout=3000)
    return time.perf_counter() - start


def compare(title, folder):
    seconds(folder, "--membrane-leaks")  # fills the compilers' caches
    pairs = [(seconds(folder, "--no-membrane"), seconds(folder, "--membrane-leaks")) for _ in "123"]
    plain, ratios = spread([a for a, _ in pairs]), spread([b / a for a, b in pairs])
    print(f"{title}: {ratios} times the plain run of {plain} s", flush=True)


compileall.compile_dir(Path(__file__).parent.parent / "membrane", quiet=1)  # as pip does
for folder in sys.argv[1:]:
    compare(folder, folder)
for title, body in {} if sys.argv[1:] else BODIES.items():
    for count in (300, 3000):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "test_short.py").write_text(SUITE.format(count=count, body=body))
            compare(f"{count:,} tests that {title}", folder)
