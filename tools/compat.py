"""Run pyopencl's own tests with and without membrane, and compare each test's result.

Usage: python tools/compat.py [--all]
The tests come from the source distribution of the installed pyopencl, and go under build/.
"""

import os
import subprocess
import sys
import tarfile
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

VERSION = version("pyopencl")
DEVICE = os.environ.get("PYOPENCL_CTX", "0")
FOLDER = Path(__file__).resolve().parent.parent / "build" / f"pyopencl-{VERSION}-tests"

# Ends each test by checking that the boundary is up, or is not.
CONFTEST = """
import os, sys, pytest

WANTED = os.environ["WITH_MEMBRANE"] == "1"
if WANTED:
    import membrane
import pyopencl as cl


@pytest.fixture(autouse=True)
def prove_the_boundary():
    yield
    assert (cl.get_platforms()[0] is cl.get_platforms()[0]) == WANTED == ("membrane" in sys.modules)
"""


def fetch():
    if (FOLDER / "conftest.py").exists():
        return
    download = ["pip", "download", "-q", "--no-deps", "--no-binary", "pyopencl", "-d", FOLDER]
    subprocess.run([sys.executable, "-m", *download, f"pyopencl=={VERSION}"], check=True)
    with tarfile.open(next(FOLDER.glob("*.tar.gz"))) as archive:
        for member in archive:
            path = Path(member.name)
            if member.isfile() and path.parts[1:-1] == ("test",):
                (FOLDER / path.name).write_bytes(archive.extractfile(member).read())
    (FOLDER / "pytest.ini").write_text("[pytest]\n")
    (FOLDER / "conftest.py").write_text(CONFTEST)


def results(with_membrane, files):
    report = FOLDER / "results.xml"
    report.unlink(missing_ok=True)
    # In a worker, so that a test which crashes the driver is one more result to compare.
    options = ["-q", "--disable-warnings", "--tb=no", "-n", "1", "--max-worker-restart=100"]
    subprocess.run(
        [sys.executable, "-m", "pytest", *options, f"--junitxml={report}", *files],
        cwd=FOLDER,
        env={"PYOPENCL_TEST": DEVICE, **os.environ, "WITH_MEMBRANE": str(int(with_membrane))},
        timeout=3600,
    )
    if not report.exists():
        sys.exit(f"pyopencl's tests crashed {'with' if with_membrane else 'without'} membrane")
    outcomes = {}
    for case in ElementTree.parse(report).iter("testcase"):
        tags = [child.tag for child in case if child.tag in ("failure", "error", "skipped")]
        outcomes[f"{case.get('classname')}::{case.get('name')}"] = "+".join(tags) or "passed"
    return outcomes


fetch()
files = [] if "--all" in sys.argv else ["test_wrapper.py", "test_enqueue_copy.py"]
plain, ours = results(False, files), results(True, files)
different = sorted(name for name in plain | ours if plain.get(name) != ours.get(name))
for name in different:
    print(f"{name}: {plain.get(name)} without membrane, {ours.get(name)} with it")
print(f"{len(different)} results differ. With membrane: {dict(Counter(ours.values()))}")
sys.exit(bool(different) or "passed" not in ours.values())
