"""A copy is the program that the driver has compiled, or else it proves nothing."""

from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from corpus.kernels import LOCAL, PRELUDE, Bench, N, f32, i32
from hazards import replaying

import membrane
from membrane.replay import compiler, local_redzones, prelude, runners
from membrane.replay.capture import Source
from membrane.replay.skips import Skip

pytestmark = pytest.mark.sampled(13)

SIZED = """
kernel void size(global int *n) { *n = SIZE; }
kernel void k(global int *x) { if (I < SIZE) x[I] = 1; }"""


def built(lab, source, options=""):
    t = Bench(lab.rig, "", False)
    t.program = cl.Program(t.ctx, PRELUDE + source).build(options, cache_dir=False)
    return t


def fill_as_the_kernel_says(t, less=0):
    t.run(1, None, answer := t.zeros(1), name="size")
    t.run(N, None, t.zeros(t.get(answer, i32)[0] - less))


@pytest.mark.parametrize(
    "include, sizes",
    [
        ('"size.h"', (100, 200)),
        ("<size.h>", (100, 200)),
        ("<size.h>", (200, 100)),
        ('"outer.h"', (100, 200)),
        ("NAME", (100, 200)),
    ],
)
def test_the_header_is_the_one_that_the_driver_took(
    lab, need, tmp_path, monkeypatch, include, sizes
):
    need("redzones")
    monkeypatch.chdir(tmp_path)
    files = {"size.h": f"#define SIZE {sizes[0]}", "a/size.h": f"#define SIZE {sizes[1]}"}
    for name, text in {**files, "b/outer.h": '#include "size.h"'}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with replaying() as found:
        t = built(
            lab, f'#define NAME "size.h"\n#include {include}' + SIZED, f"-Ia -Ib -D_{sizes[0]}"
        )
        (tmp_path / "size.h").write_text("#define SIZE 256")
        fill_as_the_kernel_says(t)
    assert found == [] and not found.coverage.not_replayed


def test_a_header_that_a_macro_computes_is_unknown(lab, tmp_path):
    (tmp_path / "size.h").write_text("#define SIZE 100")
    with replaying() as found:
        t = built(lab, "#define TEXT(x) #x\n#include TEXT(size.h)" + SIZED, ["-I", str(tmp_path)])
        fill_as_the_kernel_says(t)
    assert found == [] and found.coverage.not_replayed == {Skip.NO_SOURCE.value: 2}


@pytest.mark.parametrize("line", ["# 2. store */", '#line 2 "a */ // b"'])
def test_a_comment_keeps_its_end(lab, line):
    t = built(lab, f"kernel void k(global int *x) {{ /*\n{line}\nif (I < 9) /**/ x[I] = 1; }}")
    with replaying() as found:
        t.run(N, None, t.zeros(9))
    assert found == [] and not found.coverage.not_replayed


@pytest.mark.parametrize(
    "test",
    [
        "#if __OPENCL_VERSION__ < 200",
        "#define V __OPENCL_C_VERSION__\n#if V != 120",
        "#ifdef cl_khr_fp64",
        "#if defined(cl_khr_fp16) \\\n || defined(__x86_64__)",
    ],
)
def test_oclgrind_takes_the_devices_branch(lab, with_oclgrind, test):
    """The kernel reads outside its memory if it takes another branch than the device did."""
    source = f"""{test}\n#define TAKEN 1\n#else\n#define TAKEN 0\n#endif
    kernel void ask(global int *p) {{ *p = TAKEN; }}
    kernel void k(global int *p, int taken) {{ *p = p[taken != TAKEN]; }}"""
    (t := built(lab, source)).run(1, None, answer := t.zeros(1), name="ask")
    with replaying() as found:
        t.run(1, None, answer, t.get(answer, i32)[0])
    assert found == [] and not found.coverage.not_replayed


def test_those_macros_move_no_line(lab, need, with_oclgrind):
    need("redzones")
    with replaying() as found:
        fill_as_the_kernel_says(built(lab, "#ifndef SIZE\n#define SIZE 9\n#endif" + SIZED), less=1)
    assert found == ["overflow"] and "test_same_program.py:20: kernel void k(" in found.text


def test_oclgrind_has_doubles_only_if_the_device_has(lab, with_oclgrind):
    """rusticl has none."""
    source = """#ifdef cl_khr_fp64
    typedef double real;
    #else
    typedef float real;
    #endif
    kernel void k(global real *x) { x[I] *= 2; }"""
    t = built(lab, source)
    has_doubles = lab.rig.offers("doubles")
    with replaying(compare="oclgrind") as found:
        t.run(N, None, t.data(None, np.float64 if has_doubles else f32))
    assert found == [] and not found.coverage.not_replayed


def test_a_group_that_returns_before_its_barriers(lab, need):
    """PoCL 7.1 compiles this wrongly when another kernel calls it."""
    need("threads")
    source = """kernel void k(global int *out, local int *t) {
        int l = get_local_id(0), g = get_group_id(0);
        if (g == 3) { out[get_global_id(0)] = 0; return; }
        for (int r = 0; r <= g; r++) {
            if (l < 32) t[l] = r;
            SYNC;
            if (l < 32) out[I] = t[31 - l]; else out[I] = t[l - 32];
            SYNC;
        }
    }"""
    with replaying() as found:
        (t := built(lab, source)).run(N, 64, out := t.zeros(), LOCAL(128))
    assert found == [] and (t.get(out, i32) == np.repeat([0, 1, 2, 0], 64)).all()


def test_a_required_size_of_sub_groups_holds_beside_local_redzones(lab, without_oclgrind):
    if "cl_intel_required_subgroup_size" not in lab.queue.device.extensions:
        pytest.skip("the driver lacks that attribute")
    source = """__attribute__((intel_reqd_sub_group_size(32)))
    kernel void k(global int *out, local int *parts) {
        parts[get_sub_group_id()] = 0; SYNC; out[I] = parts[0];
    }"""
    t = built(lab, source, "-cl-std=CL3.0")
    with replaying() as found:
        t.run(128, 128, t.zeros(), LOCAL(16))
        with pytest.raises(membrane.HazardError, match="4 bytes past the end of 'parts'"):
            t.run(128, 128, t.zeros(), LOCAL(12))
    assert not found.coverage.not_replayed


def test_one_build_gives_local_redzones_to_all_kernels_of_a_source(lab, tmp_path):
    text = "".join(f"kernel void k{at}(local int *t) {{ *t = 1; }}" for at in range(3))
    builder = compiler.Compiler(lab.queue, tmp_path)
    for at in range(3):
        capture = SimpleNamespace(source=Source(text, "", "user"), kernel=f"k{at}")
        assert local_redzones.kernel_for(builder, capture).function_name == f"membrane_k{at}"
    assert builder.program.cache_info().misses == 2  # the first is for the parameters' types


ITEM = np.dtype([("tag", np.int16), ("value", i32)], align=True)
FLIP = """typedef struct { short tag; int value; } item;
kernel void k(global item *out, local item *tile) {
    %s tile[L].value = L; SYNC; out[L] = tile[7 - L];
}"""


@pytest.mark.parametrize(
    "tag, read_as, expected",
    [
        ("tile[L].tag = 1;", ITEM, []),
        ("tile[L].tag = 1;", np.uint8, []),
        ("", ITEM, ["uninitialized?"]),
    ],
)
def test_padding_is_no_unwritten_member(lab, need, tag, read_as, expected):
    need("threads")
    t = built(lab, FLIP % tag)
    with replaying() as found:
        t.run(8, 8, out := t.data(np.zeros(8, ITEM), ITEM), LOCAL(64))
        t.get(out, read_as)
    assert found == expected


@pytest.mark.parametrize("read_as", [ITEM, np.uint8])
def test_padding_from_private_memory_is_no_mistake(lab, read_as):
    source = """typedef struct { short tag; int value; } item;
    kernel void k(global item *out) {
        item own[4];
        for (int j = 0; j < 4; j++) { own[j].tag = j; own[j].value = I; }
        out[I] = own[I % 4];
    }"""
    with replaying() as found:
        (t := built(lab, source)).run(N, 64, out := t.blank(2 * N))
        t.get(out, read_as)
    # On some drivers the padding really varies, and these notes say that it may be that.
    assert set(found) <= {"kernel-race?", "nondeterminism?"}


@pytest.mark.parametrize(
    "text, has_variables",
    [
        ("global int n; kernel void k(global int *p) { *p = n++; }", True),
        ("kernel void k(global int *p) { static int n = 1; *p = n++; }", True),
        ("constant int n[] = {1, 2}; kernel void k(global int *p) { *p = n[*p]; }", False),
        ('kernel void k(global int *p) { local int n[2]; n[*p] = printf("a"); *p = *n; }', False),
    ],
)
def test_variables_are_told_from_constants(lab, need, tmp_path, monkeypatch, text, has_variables):
    """As on ROCm, the driver's size of them is never 0."""
    need("variables in programs")
    size, ask = cl.program_build_info.GLOBAL_VARIABLE_TOTAL_SIZE, cl.Program.get_build_info
    monkeypatch.setattr(
        cl.Program, "get_build_info", lambda *args: 1024 if args[-1] == size else ask(*args)
    )
    source = Source(text, "-cl-std=CL3.0", "user")
    assert compiler.Compiler(lab.queue, tmp_path).may_have_variables(source) == has_variables


def test_variables_without_an_option_for_the_standard(lab):
    try:
        t = built(lab, "global int n; kernel void k(global int *p) { p[n++] = 1; }")
    except cl.RuntimeError:
        pytest.skip("only PoCL takes that")
    with replaying() as found:
        t.run(1, None, t.zeros(1))
    assert found == [] and found.coverage.not_replayed == {Skip.VARIABLES.value: 1}


def test_an_uninitialized_variable_needs_no_warning_in_the_log(lab):
    """rusticl logs none, and the caches of NVIDIA and Intel keep none."""
    source = Source("kernel void k(global int *p) { int sum; *p = sum; }", "-w", "user")
    runner = runners.on_device("0")
    assert "'sum' is uninitialized" in runner.call(60, "errors", prelude.added_to(source, "all"))
    assert runner.call(60, "errors", prelude.added_to(source, "none")) == ""
