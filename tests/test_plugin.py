import pytest
from support import ROOT

SUITE = """
import pytest, numpy as np, pyopencl as cl, pyopencl.array as cla
from support import MIB, Rig
kept = []

@pytest.fixture(scope="session")
def rig():
    return Rig()

@pytest.fixture(scope="module")
def table(rig):
    kept.append(cl.Buffer(rig.ctx, 1, 100 * MIB))
    return {}

@pytest.mark.no_cl_leaks
def test_marked_leak(rig):
    kept.append(cl.Buffer(rig.ctx, 1, MIB))

def test_unmarked_leak(rig):
    kept.append(rig.buffer())

@pytest.mark.no_cl_leaks
def test_caches_and_fixtures(rig, request):
    request.getfixturevalue("table")["lazy"] = rig.buffer()
    assert (cla.zeros(rig.queue, 4, np.float32) + 1).get()[0] == 1

@pytest.mark.limit_cl_memory("2 MiB")
def test_over(rig):
    [cl.Buffer(rig.ctx, 1, MIB) for _ in range(3)]

@pytest.mark.limit_cl_memory("2 MiB")
def test_under(rig, table):
    for _ in range(9):
        cl.Buffer(rig.ctx, 1, MIB)

@pytest.mark.limit_cl_memory("1,5G")
def test_bad_limit():
    pass

def test_swallows(rig):
    buffer = rig.buffer()
    buffer.release()
    with pytest.raises(cl.LogicError):
        buffer.release()
"""


@pytest.fixture
def run(pytester, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    return lambda *args: pytester.runpytest_subprocess("--strict-markers", *args, timeout=200)


def test_unasked_it_imports_nothing(pytester, run):
    pytester.makepyfile("""
        import sys, pytest
        @pytest.mark.no_cl_leaks
        def test_it():
            assert "pytest_membrane" in sys.modules
            assert not {"membrane", "pyopencl"} & set(sys.modules)
    """)
    run().assert_outcomes(passed=1)


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_marks_and_summary(pytester, run, workers):
    pytester.makepyfile(SUITE)
    result = run("--membrane", *workers)
    result.assert_outcomes(passed=4, failed=3)
    result.stdout.fnmatch_lines_random(
        [
            "1 OpenCL object leaked, 1 MiB:",
            "*held by test_marks_and_summary.kept[[]*",
            "Device memory grew by 3 MiB, over the limit of 2 MiB:",
            "*3 MiB  3 buffers  test_marks_and_summary.py:*",
            "limit_cl_memory '1,5G' is ambiguous*",
            "Top allocators*",
            "*9 MiB  test_marks_and_summary.py:*",
            "*::test_swallows: DoubleReleaseError*",
        ]
    )


def test_membrane_leaks_checks_every_test(pytester, run):
    pytester.makepyfile(SUITE)
    result = run("--membrane-leaks")
    result.assert_outcomes(passed=3, failed=4)
    result.stdout.fnmatch_lines(["FAILED *::test_unmarked_leak*"])
