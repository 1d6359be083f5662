"""Each driver's log is read, and the error ends as a compiler's output would."""

import pyopencl as cl
import pytest

from membrane.sourcemap.build_log import LogPosition, diagnostics

SOURCE = "#define G (1 + nope)\nkernel void k(global int *p) {\n    *p = G;\n}\n"
MESSAGE = "use of undeclared identifier 'nope'"


def clang(name, quotes=True):
    first = f"{name}:3:10: error: {MESSAGE}\n" + "    *p = G;\n         ^\n" * quotes
    return f"{first}{name}:1:16: note: expanded from macro 'G'\n"


POCL = r"error: {0}:3:10 <Spelling={0}:1:16>: " + MESSAGE
LOGS = {
    "NVIDIA": clang("<kernel>"),
    "old NVIDIA": clang(""),
    "ROCm": clang("/tmp/comgr-01e5ad/input/CompileSource") + "1 error generated.\n",
    "AMD on Windows": clang(r"C:\Temp\comgr-01e5ad\input\CompileSource").replace("\n", "\r\n"),
    "Intel": "Compilation started\n" + clang("12").replace("    *p", "    3 |     *p"),
    "Apple": clang("program_source"),
    "older Apple": clang("<program source>"),
    "PoCL": POCL.format("/home/a b/.cache/pocl/kcache/tempfile_nnhAF9.cl"),
    "rusticl": clang("input.cl", quotes=False),
    "Oclgrind": clang("input.cl"),
}


@pytest.mark.parametrize("driver", LOGS)
def test_each_form_of_log(driver):
    ((kind, message, position, macros, _),) = diagnostics(LOGS[driver], SOURCE)
    assert (kind, message, position) == ("error", MESSAGE, LogPosition("", 3, 10))
    assert macros == [LogPosition("", 1, 16)]


def test_a_failure_without_a_line_has_no_diagnostic():
    assert diagnostics("Compilation failed: SC failed. No reason given.", SOURCE) == []


@pytest.mark.parametrize(
    "log, position",
    [
        ("<kernel>:3:1: error: e\nthird\n^", ("", 3, 1)),  # it has ignored the directive
        ("1:2:1: error: e\n    2 | third\n", ("", 3, 1)),
        ("input.cl:2:1: error: e", ("", 3, 1)),
        ("input.cl:9:1: error: e", ("input.cl", 9, 1)),
    ],
)
def test_a_line_directive_may_or_may_not_be_honoured(log, position):
    assert diagnostics(log, "#line 1\nsecond\nthird\nfourth")[0].position == position


def ending(rig, source, step="build"):
    with pytest.raises(cl.RuntimeError) as caught:
        getattr(cl.Program(rig.ctx, source), step)()
    return caught.value, str(caught.value).rpartition("\n\n")[2].splitlines()


def test_the_error_keeps_its_type_its_code_and_the_log(rig):
    error, lines = ending(rig, SOURCE)
    assert type(error) is cl.RuntimeError and error.code == cl.status_code.BUILD_PROGRAM_FAILURE
    assert error.routine == "clBuildProgram" and str(error).count(MESSAGE) == 2
    assert "test_build_errors.py:8:" in lines[0] and lines[1][lines[2].index("^") :].startswith(
        "G;"
    )


def test_a_macro_is_shown_after_its_use(rig):
    source = """
        #define HALF(x) (x / two)
        kernel void k(global int *p) { *p = HALF(*p); }"""
    _, lines = ending(rig, source)
    assert "error: use of undeclared identifier 'two'" in lines[0] and "= HALF(*p)" in lines[1]
    assert lines[3].endswith("note: in this macro") and lines[4][lines[5].index("^") :] == "two)"


def test_only_the_first_errors_are_repeated_and_text_stays_text(rig):
    rows = "".join(f"\tp[{n}] = /* \x1b[2J é */ v{n};\n" for n in range(5))
    _, lines = ending(rig, f"kernel void k(global int *p) {{\n{rows}}}")
    assert len(lines) == 10 and lines[-1] == "The log above has 2 more errors."
    assert "\x1b" not in "".join(lines) and lines[1][lines[2].index("^") :] == "v0;"


def test_a_brace_that_is_never_closed_is_in_the_programs_own_text(rig):
    _, lines = ending(rig, "kernel void unclosed(global int *p) {\n    *p = 1;\n")
    assert "test_build_errors.py:" in lines[0] and "expected '}'" in lines[0]


def test_a_built_in_function_has_its_own_name(rig):
    _, lines = ending(rig, "kernel void k(global int *p) { *p = max(1, 2, 3); }")
    assert len(lines) == 3 and lines[0].endswith("no matching function for call to 'max'")


@pytest.mark.filterwarnings("ignore:Pre-build attribute access")
def test_a_separate_compilation(rig):
    assert MESSAGE in ending(rig, SOURCE, "compile")[1][0]
