import re

import pytest
from corpus import suite
from support import ROOT

pytestmark = pytest.mark.sampled(14)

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
    monkeypatch.setenv("COLUMNS", "200")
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


@pytest.mark.unmeasured
def test_membrane_leaks_checks_every_test(pytester, run):
    pytester.makepyfile(SUITE)
    result = run("--membrane-leaks")
    result.assert_outcomes(passed=3, failed=4)
    result.stdout.fnmatch_lines(["FAILED *::test_unmarked_leak*"])


@pytest.mark.parametrize(
    "seed, flags, count",
    [
        ("a", [], 78),
        # xdist matters most where a report is held back, or a cause is shared by several tests.
        ("c", ["-n2", "-k", "teardown or into_a_list or cache"], 24),
    ],
)
@pytest.mark.exhaustive
@pytest.mark.unmeasured
def test_verdicts_depend_neither_on_order_nor_on_xdist(
    pytester, run, monkeypatch, seed, flags, count
):
    monkeypatch.setenv("SEED", seed)
    pytester.makepyfile(library=suite.LIBRARY, test_all=suite.TESTS, conftest=suite.SHUFFLE)
    output = run("--membrane-leaks", *flags, "-rA").stdout.str()
    outcomes = re.findall(r"^(PASSED|FAILED|ERROR) \S+::(\S+)", output, re.M)
    wrong = [each for each in outcomes if each[0] != ("FAILED" if "leak" in each[1] else "PASSED")]
    assert wrong == [] and len(outcomes) == count, output
    assert '"library.Session.plan.<*" in 3 tests' in output and "lru_cache(maxsize" in output


def test_a_second_look_goes_by_the_lengths_from_before_the_test(pytester, run):
    pytester.makepyfile(
        late="kept = []",
        test_late="""
        import collections, pytest
        from support import Rig
        rig, by_name = Rig(), collections.defaultdict(list)
        @pytest.fixture(scope="module", autouse=True)
        def frees_nothing():
            yield
        def test_default(): by_name["loss"].append(rig.buffer())
        def test_import(): __import__("late").kept.append(rig.buffer())
        def test_after_the_lengths_are_read_again(): pass
        """,
    )
    run("--membrane-leaks").assert_outcomes(failed=2, passed=1)


SMALL = """
import pytest, types
from support import Rig
rig, kept, also = Rig(), [], []
state = types.SimpleNamespace(head=None)
def test_kept(): kept.append(rig.buffer())
def test_also(): also.append(rig.buffer())
"""


@pytest.mark.parametrize(
    "settings, flags, failed, line",
    [
        ('pytest = "leaks"', [], 2, '*If this is intended, allow "test_small.kept[[]*"'),
        ('pytest = "leaks"\nallow = ["*.kept*"]', [], 1, "*; 1 excused*"),
        (
            'allow = ["*.kept*"]',
            ["--membrane-leaks", "--membrane-allow=* in test_also"],
            0,
            "*; 2 excused*",
        ),
        ('pytest = "leaks"', ["--membrane-warn", "-Werror", "-n2"], 0, "*held by test_small.also*"),
        ('pytest = "warn"', ["--membrane-leaks"], 2, "Leaks, by the pattern*"),
        ('pytest = "leaks"', ["--no-membrane"], 0, "*2 passed*"),
        ('pytest = "marks"\nhard-budget = "6 KiB"', [], 1, "*BudgetExceededError*"),
    ],
)
@pytest.mark.unmeasured
def test_settings_are_defaults_and_flags_win(pytester, run, settings, flags, failed, line):
    pytester.makepyprojecttoml(f"[tool.membrane]\n{settings}")
    pytester.makepyfile(test_small=SMALL)
    result = run(*flags, "-Wignore:Overwriting", "-Wignore:Non-empty")
    result.assert_outcomes(passed=2 - failed, failed=failed)
    result.stdout.fnmatch_lines([line])


@pytest.mark.parametrize(
    "settings, cause",
    [("pytset = 1", "'pytset'"), ('pytest = "leaks"\nbudget = "x"', "budget 'x'")],
)
def test_bad_settings_exit_with_2(pytester, run, settings, cause):
    pytester.makepyprojecttoml(f"[tool.membrane]\n{settings}")
    result = run()
    assert result.ret == 2 and cause in result.stderr.str() and "pyproject" in result.stderr.str()


WIDER = """
@pytest.fixture(scope="module", autouse=True)
def wider():
    yield
    {teardown}
def test_later(): {later}
"""


@pytest.mark.parametrize(
    "teardown, later, flags, failed",
    [
        ("len(kept)", "pass", [], ["test_also", "test_kept"]),
        ("globals()['ke' + 'pt'].clear()", "pass", [], ["test_also"]),
        ("globals()['ke' + 'pt'].clear()", "pass", ["-n1"], ["test_also"]),
        ("pass", "kept.clear()", [], ["test_also", "test_kept"]),
        ("pass", "pytest.exit('cut short')", [], ["test_also", "test_kept"]),
    ],
)
@pytest.mark.unmeasured
def test_a_leak_is_looked_at_again_after_a_wider_teardown(
    pytester, run, teardown, later, flags, failed
):
    pytester.makepyfile(SMALL + WIDER.format(teardown=teardown, later=later))
    output = run("--membrane-leaks", *flags).stdout.str()
    assert sorted(re.findall(r"^(?:FAILED|ERROR) \S+::(\w+)", output, re.M)) == failed, output
    assert f"{len(failed)} failed" in output and "error" not in output


def test_memory_that_a_test_leaves_behind_a_user_event(pytester, run, threads_rig):
    pytester.makepyfile("""
        import atexit, pytest
        from support import *
        rig = Rig()
        side, gate = cl.CommandQueue(rig.ctx), cl.UserEvent(rig.ctx)
        atexit.register(side.finish)
        atexit.register(gate.set_status, COMPLETE)
        def test_it():
            rig.stamp(side, (1,), None, rig.buffer(), wait_for=[gate])
    """)
    result = run("--membrane-leaks")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*held by queued work that waits for a user event"])


def test_a_container_of_a_module_that_the_test_imports(pytester, run):
    pytester.makepyfile(
        late="cache = {}",
        test_it="from support import Rig\nrig = Rig()\n"
        "def test_it(): __import__('late').cache[1] = rig.buffer()",
    )
    run("--membrane-leaks").assert_outcomes(failed=1)


@pytest.mark.unmeasured
def test_a_leak_is_still_reported_if_another_plugin_runs_the_tests(pytester, run):
    pytester.makeconftest("""
        import pytest, _pytest.runner
        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_protocol(item, nextitem):
            return _pytest.runner.pytest_runtest_protocol(item, nextitem)
    """)
    pytester.makepyfile(SMALL)
    run("--membrane-leaks").assert_outcomes(passed=2, errors=2)


@pytest.mark.parametrize(
    "step",
    [
        "state.head = types.SimpleNamespace(buffer=rig.buffer(), previous=state.head)",
        "state.head = [*(state.head or ()), rig.buffer()]",
    ],
)
@pytest.mark.unmeasured
def test_a_value_that_keeps_all_the_earlier_ones_is_found_as_it_grows(pytester, run, step):
    start = SMALL.partition("def test")[0]
    pytester.makepyfile(f"{start}@pytest.mark.parametrize('n', range(6))\ndef test_it(n): {step}")
    run("--membrane-leaks").assert_outcomes(passed=3, failed=3)


def test_the_whole_heap_is_walked_once_for_a_place_and_not_for_each_test(pytester, run):
    pytester.makepyfile(
        library=suite.LIBRARY,
        test_many="""
        import library, pytest, types
        from membrane.leakcheck.heap import Heap
        walks, of = [], Heap.of
        Heap.of = lambda *args: walks.append(1) or of(*args)
        state, by_key = types.SimpleNamespace(), {0: library.new()}
        @pytest.mark.parametrize("n", range(30))
        def test_it(n):
            state.last, state.model = library.new(), library.Model()
            library.tiles(n), library.device().program(0).kernel(f"k{n % 6}")
        @pytest.mark.parametrize("n", range(5))
        def test_a_key_that_was_there(n):
            by_key[n * 0] = library.new()
        def test_walks():
            assert len(walks) == 2
        """,
    )
    run("--membrane-leaks").assert_outcomes(passed=36)
