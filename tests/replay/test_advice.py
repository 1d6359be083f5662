"""What a finding in a kernel says beyond its rule: who, where, the remedy, and its pattern."""

import re

import numpy as np
import pyopencl as cl
import pytest
from hazards import checking, replaying

import membrane
from membrane.findings import phrases, suppression
from membrane.findings.finding import Finding, Frame, Location, Severity

pytestmark = pytest.mark.sampled(4)


def launch(rig, body, grid=(64,), group=None, count=64, more=(), kind="int"):
    parameters = ", ".join([f"global {kind} *x", *(parameter for parameter, _ in more)])
    source = f"""kernel void k({parameters}) {{
        int i = get_global_id(0);
        {body}
    }}"""
    kernel = cl.Program(rig.ctx, source).build().k
    kernel(rig.queue, grid, group, rig.buffer(1, count), *(value for _, value in more)).wait()


def text_of(rig, *args, **kwargs):
    with replaying() as found:
        try:
            launch(rig, *args, **kwargs)
        except membrane.HazardError as error:
            return str(error)
    return found.text


STENCIL, GRID = "An index is too large", "Guard the access with a test of the work-item's id"
STRAYS = {
    "a stencil": (("if (i % 2) x[i] = x[i + 1];",), "work-item 63 reads index 64,", STENCIL),
    "a guarded stencil": (("if (i == 63) x[0] = x[i + 1];", (128,)), "work-item 63 ", STENCIL),
    "a large grid": (("x[i] = 2;", (80,)), "work-item 64 writes index 64,", "memory larger"),
    "bytes for elements": (("x[i] = 2;", (256,)), "the length is 64", "size is in bytes"),
    "before the start": (("if (!i) x[0] = x[i - 2];",), "0 reads index -2,", "is negative"),
    "two dimensions": (
        ("if (i == 7 && get_global_id(1) == 3) x[0] = x[i + 60];", (8, 8)),
        "work-item (7,3) reads index 67, and the length is 64",
        STENCIL,
    ),
    "vectors": (("x[i] = 2;", (17,), None, 64, (), "int4"), "index 16, and the length is 16", GRID),
    "a barrier": (("barrier(CLK_LOCAL_MEM_FENCE); x[i] = 2;", (80,)), "64", "barrier outside"),
}


@pytest.mark.parametrize("case", STRAYS)
def test_a_stray_access(need, with_oclgrind, case):
    arguments, evidence, remedy = STRAYS[case]
    text = text_of(need("redzones"), *arguments)
    assert (
        evidence in text.splitlines()[0]
        and remedy in text
        and "return" not in text.splitlines()[-2]
    )
    assert ("memory larger" in text) == (case in ("a large grid", "vectors", "a barrier"))


def test_local_memory_is_counted_in_elements_too(need, with_oclgrind):
    body = "t[i] = i; barrier(CLK_LOCAL_MEM_FENCE); x[i] = t[7 - i];"
    text = text_of(need("redzones"), body, (8,), (8,), more=[("local int *t", cl.LocalMemory(8))])
    assert "work-item 2 writes index 2, and the length is 2" in text


@pytest.mark.parametrize("check", [checking, replaying])
def test_without_oclgrind_a_write_has_its_furthest_index(need, without_oclgrind, check):
    with check() as found:
        launch(need("redzones", "stray writes"), "x[i] = 2;", (80,))
    assert "; it writes up to index 79, and the length is 64" in found.text
    assert "The grid has 80 work-items for 64 elements" in found.text
    assert ("it is defined at test_advice.py:" in found.text) == (check is replaying)


BARRIER = "barrier(CLK_GLOBAL_MEM_FENCE);"
RACES = {
    "between groups": (f"int v = x[(i + 1) % 64]; {BARRIER} x[i] = v + i;", 8, "no barrier can"),
    "in one group": ("x[i] = x[(i + 1) % 64] + i;", 64, "(CLK_GLOBAL_MEM_FENCE) would do"),
    "one store": ("x[0] = i;", 64, "an element of its own, or use an atomic function.\n"),
    "merged stores": ("if (x[63] > 5)\nx[i] = i;\nelse\nx[0] = i;", 64, "it is defined at"),
}


@pytest.mark.parametrize("case", RACES)
def test_a_race(rig, with_oclgrind, case):
    body, group, words = RACES[case]
    text = text_of(rig, body, group=(group,))
    assert words in text and ":0" not in text


def test_a_null_pointer_is_named(need, with_oclgrind):
    more = [("global int *unused", None), ("global int *bias", None)]
    text = text_of(need("redzones"), "x[i] += bias[3];", more=more)
    assert "reads through 'bias', which is a null pointer" in text and "index" not in text


def test_a_crash_names_its_usual_causes(need, without_oclgrind):
    text = text_of(need("stray writes"), "bias[i] = 1;", more=[("global int *bias", None)])
    assert re.search("given None for 'bias'.* a barrier .* a loop that never ends", text)


def test_a_copy_for_each_work_item(rig, with_oclgrind):
    body = "event_t e = async_work_group_copy(t + i, x + i, 1, 0); wait_group_events(1, &e);"
    text = text_of(rig, body, (8,), (8,), more=[("local int *t", cl.LocalMemory(32))])
    assert "different arguments" in text and "the copy at" in text


def test_a_parameter_has_the_name_in_the_source(rig):
    more = [("int step", np.float32(0.5)), ("int _cl_own", np.float32(0.5))]
    with checking() as found:
        launch(rig, "", more=more)
    assert "'step'" in found.text and "'_cl_own'" in found.text


WARNED = """
#pragma OPENCL EXTENSION cl_of_another_vendor : enable
int same(int a, int b) { if (a = b) return 1; return 0; }
kernel void one(global int *x) { x[0] = same(x[0], 1); }
kernel void two(global int *x) { x[0] = same(x[0], 2); }
"""


@pytest.mark.parametrize("options", ["", "-w"])
def test_a_warning_is_one_note_even_if_the_build_is_cached(rig, options):
    cl.Program(rig.ctx, WARNED).build(options)
    with replaying() as found:
        for kernel in cl.Program(rig.ctx, WARNED).build(options).all_kernels():
            kernel(rig.queue, (1,), None, rig.buffer()).wait()
    assert found == ([] if options else ["compiler-warning?"])
    assert options or re.search(
        r"assignment.*\n   the warning at test_advice.py:\d+: int", found.text
    )


def finding(kernel="slope", file="/project/kernels.py"):
    callers = Frame("/project/lbm.py", 20, "step()", "main"), Frame("/project/lbm.py", 30, "main()")
    locations = (
        Location(f"kernel {kernel!r}", (Frame("/project/lbm.py", 9, "", "launch"), *callers)),
        Location("the read", (Frame(file, 41, "y[i]"),), is_in_kernel=True, source_line=3),
        Location("the memory was made", (Frame("/project/lbm.py", 5, "", "make"), *callers)),
    )
    return Finding("out-of-bounds", Severity.ERROR, "it reads; work-item 3 does", locations, "")


def is_excused(pattern, found=None):
    return suppression.unsuppressed(found or finding(), [pattern]) is None


def test_the_offered_pattern_excuses_no_other_kernel():
    pattern = suppression.pattern_for(finding())
    assert pattern == "out-of-bounds in kernel 'slope' at lbm.py:* in launch"
    assert is_excused(pattern) and not is_excused(pattern, finding("other"))


def test_older_patterns_keep_their_meaning():
    older = "out-of-bounds at lbm.py:* in launch", "<kernel source>:3", "out-of-bounds: it reads"
    assert all(map(is_excused, [*older, "kernels.py:41"]))
    assert not any(map(is_excused, ["kernels.py", "*/kernels.py:*", "<kernel source>:41"]))


def test_callers_are_shown_once_and_a_file_with_its_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    text = phrases.in_full(finding(file=str(tmp_path / "kernels" / "lbm.cl")))
    assert text.count("main()") == 1 and re.search(r"the read at kernels.lbm\.cl:41: y\[i\]", text)


@pytest.mark.exhaustive
@pytest.mark.unmeasured
@pytest.mark.filterwarnings("ignore:TranslationUnit.__call__")
def test_loopys_invoker_is_not_the_users_code(rig):
    import loopy
    import pyopencl.array as cla

    twice = loopy.make_kernel("{[i]: 0<=i<n}", "out[i] = 1 / a[i]", lang_version=(2018, 2))
    with checking(nan=True) as found:
        twice.executor(rig.ctx)(rig.queue, a=cla.zeros(rig.queue, 8, np.float32))
    assert " at test_advice.py:" in found.text.splitlines()[1] and "<generated" not in found.text
