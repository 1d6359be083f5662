"""A report is short: one verdict, each finding once, and few of membrane's frames."""

import re
import textwrap

import pytest
from support import NO_REPLAY, ROOT, python, script

pytestmark = [pytest.mark.sampled(19), pytest.mark.unmeasured]

START = """\
from support import *
rig = Rig()
ctx, queue = rig.ctx, rig.queue
def work():
    rig.stamp(queue, (1,), None, buffer := rig.buffer()), rig.first(buffer)
def error():
    rig.first(cl.Buffer(ctx, RW, 4))
def note():
    cl.enqueue_copy(queue, buffer := rig.buffer(), np.ones((2, 3)))
    cl.enqueue_copy(queue, np.empty((2, 3), order="F"), buffer)
def crash():
    rig.stamp(queue, (1,), None, np.ones(2, np.int32))
"""
LEAK = "kept = [rig.buffer() for _ in range(50)]\n"
FAULT = "work()\n(b := rig.buffer()).release()\ntry: b.size\nexcept cl.Error: pass"
REMEDIES = {"error": "Write it or fill it", "note": "Download into", "crash": "Copy the data to"}


@pytest.fixture
def run(tmp_path):
    def run(source, *flags, command=("-m", "membrane", "run"), **variables):
        (tmp_path / "p.py").write_text(START + textwrap.dedent(source))
        variables.setdefault("MEMBRANE_OCLGRIND", "none")  # it would only take time
        return python(*command, *flags, "p.py", cwd=tmp_path, env=variables)

    (tmp_path / "pyproject.toml").write_text(NO_REPLAY)
    return run


@pytest.mark.parametrize(
    "source, verdict",
    [
        ("work()", "no hazards found; the run was too short to judge leaks."),
        ("for _ in range(40): work()", "no hazards found; no leaks found."),
        (FAULT, "1 fault raised; no hazards found; the run was too short to judge leaks."),
        (LEAK + "work()", "1 leak found, 200 KiB; no hazards found."),
        (LEAK + "error()", "1 hazard found; 1 leak found, 200 KiB."),
        (LEAK + "note()", "1 leak found, 200 KiB; no hazard is certain, but see 1 note."),
    ],
)
def test_one_verdict_has_the_worst_first(run, need, source, verdict):
    need("redzones")
    text = run(source, "--check", "--replay=sample").stderr
    assert re.findall("^membrane: (.*)", text, re.M) == [verdict]
    assert ("At the peak" in text) == (LEAK in source)
    if "note" in verdict:
        assert text.index("piling up") < text.index("Notes, on")


def test_a_clean_run_takes_four_lines_whatever_there_is_to_remark(run, tmp_path):
    source = """
        work()
        rig.stamp(queue, (1,), None, rig.buffer(), wait_for=[gate := cl.UserEvent(ctx)])
        gate.set_status(0), queue.finish()
        for _ in range(5):
            cl.Program(ctx, SOURCE).build()
        few = [rig.buffer() for _ in range(6)]
    """
    short = run(source, "--check", "--replay=sample", "--json=r.json").stderr
    assert len(short.splitlines()) == 4 and "(--verbose shows 1 more remark.)" in short, short
    assert "Checked only in part: " in short and "Oclgrind was not found" in short
    full = python("-m", "membrane", "show", "--verbose", tmp_path / "r.json").stdout
    assert "called from p.py:19" in full and "A program was built" in full and "At the peak" in full


def test_the_tables_say_what_an_event_holds(run, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.membrane]\nverbose = true")
    source = "event = cl.enqueue_copy(queue, rig.buffer(count=50_000), np.ones(25_000))"
    assert re.search(r"195.3 KiB +1 event with its pinned host array", run(source).stderr)
    assert "At the peak" not in run(source, "--no-verbose").stderr


@pytest.mark.parametrize("call", REMEDIES)
def test_a_finding_is_spelt_out_once(run, call):
    assert run(f"{call}()", "--check").stderr.count(REMEDIES[call]) == 1
    for mark in ("", "@pytest.mark.xfail(raises=cl.Error)\n"):
        source = f"import pytest\n{mark}def test(): {call}()"
        done = run(source, "--membrane-check", command=("-m", "pytest"), CI="1")
        assert done.stdout.count(REMEDIES[call]) == 1, done.stdout
    # Here no report follows.
    done = run(f"{call}()", command=("-c", "import membrane, p"), MEMBRANE_CHECK="1")
    assert done.stderr.count(REMEDIES[call]) == 1


def test_a_clean_suite_has_one_verdict_and_no_table(run, need):
    need("redzones")
    flags = "--membrane-check", "--membrane-leaks"
    text = run(
        "def test(): work()", *flags, "--membrane-replay=sample", command=("-m", "pytest")
    ).stdout
    section = re.search(r"= membrane =+\n(.*?)^=", text, re.M | re.S)[1]
    assert section.splitlines()[0] == "membrane: no hazards found; no leaks found in 1 test."
    assert len(section.splitlines()) <= 4 and "allocators" not in section
    assert (
        "Top allocators" in run("def test(): work()", *flags, "-v", command=("-m", "pytest")).stdout
    )


def test_strict_lets_a_note_fail(run, tmp_path):
    assert [run("note()", flag).returncode for flag in ("--check", "--strict")] == [0, 4]
    assert run("note()", "--strict", "--allow=layout note").returncode == 0
    test, of_pytest = "def test(): note()", ("-m", "pytest")
    done = run(test, "--membrane-strict", command=of_pytest)
    assert done.returncode == 1 and done.stdout.count(REMEDIES["note"]) == 1
    (tmp_path / "pyproject.toml").write_text(NO_REPLAY + "check = true\nstrict = true")
    assert [run("note()", *flags).returncode for flags in ([], ["--no-strict"])] == [4, 0]
    assert run(test, command=of_pytest).returncode == 1


@pytest.mark.parametrize(
    "call",
    [
        "crash()",
        "error()",
        "rig.stamp(queue, (3,), (2,), rig.buffer())",
        "rig.stamp.set_arg(0, 1)",
        "cl.enqueue_nd_range_kernel(queue, rig.put, (1,), None)",
        "rig.put.set_scalar_arg_dtypes([None, 'i']), rig.put(queue, (1,), None, None, 0.5)",
        "cl.enqueue_copy(queue, np.empty(9999), rig.buffer())",
    ],
)
def test_a_traceback_has_few_frames_of_membranes(run, call):
    commands = {("-m", "membrane", "run"): 1, ("-c", "import membrane, p"): 3}
    for command, most in commands.items():
        text = run(
            call, command=("-W", "error::RuntimeWarning", *command), MEMBRANE_CHECK="1"
        ).stderr
        assert "Traceback" in text and text.count(f'File "{ROOT / "membrane"}') <= most, text


def test_nor_has_that_of_a_lifetime_mistake(run):
    text = run("(buffer := rig.buffer()).release(), rig.first(buffer)").stderr
    assert "UseAfterReleaseError" in text and f'File "{ROOT / "membrane"}' not in text


@pytest.mark.parametrize(
    "module, name",
    [("contents", "note_command"), ("contents", "put"), ("sanitizer", "parameters_of")],
)
def test_a_bug_in_the_checks_is_a_gap_and_the_program_goes_on(run, module, name):
    source = f"""
        import membrane.sanitizer.{module} as broken
        del broken.{name}
        add = cl.Program(ctx, "kernel void add(global int *p) {{ *p += 1; }}").build().add
        add(queue, (1,), None, buffer := rig.buffer(1))
        print(rig.first(buffer))
    """
    done = run(source, "--check")
    assert (done.returncode, done.stdout) == (0, "2\n") and name in done.stderr
    assert "because membrane's own work failed" in done.stderr


def test_a_kernel_has_the_name_that_its_source_gives_it(run):
    source = '''
        source = """kernel void step(global int *p) { p[get_global_id(0)] = 1; }
                    kernel void _cl_own(global int *p) { p[get_global_id(0)] = 1; }"""
        for kernel in cl.Program(ctx, source).build().all_kernels():
            print(repr(kernel))
            kernel(queue, (1,), None, cl.Buffer(ctx, cl.mem_flags.READ_ONLY, 4)).wait()
    '''
    done = run(source, "--check", "--replay=sample")
    assert "kernel 'step' changed" in done.stderr and "kernel '_cl_own' changed" in done.stderr
    assert "_cl_step" not in done.stdout + done.stderr and "Replayed 2 of 2" in done.stderr


def test_hazards_are_values():
    script(
        """
        import gc, pytest, warnings
        warnings.simplefilter("ignore")
        with pytest.raises(RuntimeError, match="has checked nothing"):
            membrane.hazards()
        with membrane.check(replay="none"):
            assert membrane.hazards() == [] and "nothing was checked" in str(membrane.hazards())
            before = len(membrane.live(cl.Buffer))
            for call in (note, error, error):
                call()
        first, second = found = membrane.hazards()
        assert isinstance(found, membrane.Hazards) and isinstance(first, membrane.Hazard)
        assert (first.rule, first.is_error, first.count) == ("uninitialized", True, 2)
        assert (second.rule, second.is_error, second.site[0].function) == ("layout", False, "note")
        assert [each.role for each in first.locations] == ["the download", "the memory was made"]
        assert first.problem in str(first) and first.remedy in str(first)
        assert repr(found).startswith("membrane: 1 hazard found, and 1 note.")
        assert membrane.hazards(allow=first.pattern) == [second] == [*found[1:]]
        assert len(membrane.live(cl.Buffer)) == before
        """,
        "import membrane\n" + START,
    )
