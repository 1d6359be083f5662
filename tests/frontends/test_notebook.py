"""The IPython extension, in a real kernel."""

import os
import re
import sys

import nbformat
import pytest
from nbclient import NotebookClient
from support import ROOT, python, script

pytestmark = pytest.mark.sampled(10)

START = """\
%load_ext membrane
import membrane, numpy as np, pyopencl as cl, pyopencl.array as cla
queue = cl.CommandQueue(cl.create_some_context(interactive=False))
def new(): return cla.zeros(queue, 256, np.float32)
for _ in range(5): new()
"""


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """A function that runs cells in a new kernel, and gives what each of them shows."""
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)

    def run(*cells, notebook=None, form="text/plain"):
        made = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
        where = {"metadata": {"path": str(tmp_path)}}
        client = NotebookClient(
            notebook or made, timeout=200, startup_timeout=200, allow_errors=True, resources=where
        )
        done = [cell for cell in client.execute().cells if cell.cell_type == "code"]
        return ["\n".join(shown(output, form) for output in cell.outputs) for cell in done]

    return run


def shown(output, form):
    if output.output_type == "error":
        return f"{output.ename}: {output.evalue}"
    return output.text if output.output_type == "stream" else output.data.get(form, "")


@pytest.mark.unmeasured
def test_the_example(execute):
    *_, first, cell, _, second = execute(
        notebook=nbformat.read(ROOT / "examples/notebook.ipynb", 4)
    )
    documented = re.search(r"%membrane\n(membrane: .*?)```", read("docs/notebooks.md"), re.S)
    assert first.startswith(documented[1]), first
    assert "made at In[5]:2: x * 2\n   held by Out[5].base_data\n" in cell
    assert second.startswith("membrane: no leaks found.")


def read(name):
    return (ROOT / name).read_text()


def test_what_only_ipython_keeps_is_named_and_the_remedies_work(execute):
    *_, found, _, _, after = execute(
        START,
        "new()",
        "named = new()\nnamed",
        "def fail():\n    held = new()\n    raise ValueError\nfail()",
        "%membrane",
        "%xdel _2",
        "1/0",
        "import gc; gc.collect()\n%membrane\nprint(len(membrane.live(cl.Buffer)))",
    )
    assert found.startswith("membrane: 2 leaks found") and "Out[3]" not in found, found
    for phrase in (
        "held by Out[2].base_data",
        "%xdel",
        "f_locals['held']",
        "In[4]:2 in fail",
        "1/0",
    ):
        assert phrase in found, found
    assert after.startswith("membrane: no leaks found.") and after.endswith("\n1\n"), after


def test_the_outputs_that_a_reset_leaves_have_a_remedy_that_works(execute):
    count = "print(len(membrane.live(cl.Buffer)))"
    *_, reset, found, after = execute(
        START.replace("for _ in", "for n in"),
        *["new()"] * 5,
        f"%reset -f out\n{count}",
        "%membrane",
        f"%xdel -n _\n%xdel -n __\n%xdel -n ___\n{count}",
    )
    assert reset.endswith("\n0\n") or "%xdel -n _," in found, (reset, found)
    assert after == "0\n"


@pytest.mark.unmeasured
def test_a_pile_in_the_output_cache_is_one_cause(execute):
    found = execute(START, *["new()"] * 12, "%membrane", "%membrane 'Out[*'")
    assert found[-2].startswith("membrane: 1 leak found, 12 KiB") and "by Out[9]" in found[-2]
    assert found[-1].startswith("membrane: no leaks found; 1 excused."), found[-1]


def test_one_cell(execute):
    _, clean, kept, failed, silent, value = execute(
        START,
        "%%membrane\nnew().get().sum();",
        "%%membrane\ncache = {'a': new()}\n\nb = new()",
        "%%membrane\ndef fail(held): raise KeyError(3)\nfail(new())",
        "b.size",
        "%%membrane\n6 * 7",
    )
    assert clean == "This cell left no OpenCL object behind."
    assert kept.startswith("This cell left 2 OpenCL objects behind, 2 KiB."), kept
    assert "In[3]:4: b = new()\n   held by __main__.b." in kept and "__main__.cache['a']" in kept
    assert "KeyError: 3" in failed and "kept only by the last traceback" in failed
    assert (silent, value) == ("256", "42\n" + clean)


def test_values_show_as_they_print_and_a_loop_variable_is_no_answer(execute):
    _, _, report, stats, holder, error = execute(
        START,
        "kept = {'k': [new()]}",
        "membrane.report()",
        "membrane.stats()",
        "for b in membrane.live(cl.Buffer): print(membrane.why_alive(b))",
        "b.release()\nb.size",
    )
    assert re.match(r"\d+ live objects; 1 KiB in use on the device.*\nObject ", report), report
    assert stats.startswith("1 KiB in use on the device (peak ") and "\n1 buffer" in stats
    assert holder == "__main__.kept['k'][0].base_data\n"
    assert "released at In[6]:1" in error


@pytest.mark.unmeasured
def test_findings_show_as_html_and_text_stays_text(execute):
    leak = "kept = {'<b>': [new() for _ in range(20)]}  # <img src=x>"
    *_, magic, value = execute(START, leak, "%membrane", "membrane.leaks()", form="text/html")
    assert magic == value and "1 leak found" in value
    assert "&lt;img" in value and "<img" not in value and "&lt;b&gt;" in value


@pytest.mark.unmeasured
def test_the_projects_patterns_apply_and_unloading_ends_debug_mode(execute, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.membrane]\nallow = ["*.kept*"]')
    *_, found, _, after = execute(
        START,
        "kept = [new() for _ in range(20)]",
        "%membrane",
        "%unload_ext membrane",
        "membrane.leaks()",
    )
    assert "no leaks found; 1 excused" in found and after.startswith("RuntimeError")


def test_the_terminal_too(tmp_path):
    cells = START.replace("new()\n", "new()\n\n").replace("float32)\n", "float32)\n\n")
    command = "-m", "IPython", "--simple-prompt", f"--ipython-dir={tmp_path}"
    done = python(*command, input=cells + "new()\n%membrane\n")
    assert "held by Out[6].base_data" in done.stdout and "In[6]:1: new()" in done.stdout, (
        done.stdout
    )


def test_ipython_stays_optional():
    script("membrane.debug(), str(membrane.leaks())\nassert 'IPython' not in sys.modules")


HALVE = """\
halve = cl.Program(queue.context, "kernel void halve(global float *x) { x[0] /= 2; }").build().halve
"""


def test_each_checked_or_profiled_cell_is_judged_by_itself(execute):
    faulty = "%%membrane --check --replay none\ncla.empty(queue, 4, np.float32).get();"
    launch = "x = new() + 1\nhalve(queue, (1,), None, x.data"
    _, first, again, mended, so_far, allowed, failed, timed, *refused = execute(
        START + HALVE,
        faulty,
        faulty,
        faulty.replace("empty", "zeros"),
        "%membrane",
        "%membrane uninitialized",
        f"%%membrane --check --replay none\n{launch}, 1)",
        f"%%membrane --profile\n{launch});",
        "%%membrane --check --profile\n1",
        "%%membrane --chek\n1",
        "%membrane --check",
    )
    for text, cell in (first, 2), (again, 3):
        assert "membrane: 1 hazard found." in text and f"download at In[{cell}]:2" in text, text
    assert mended.startswith("membrane: ") and "no hazards found" in mended, mended
    assert so_far.startswith("membrane: 1 hazard found") and "uninitialized: " in so_far, so_far
    assert "1 excused hazard" in allowed, allowed
    assert "TypeError" in failed and "membrane: " in failed, failed
    assert re.search(r"halve.*In\[8\]:3", timed, re.S) and "no time" not in timed, timed
    assert ["UsageError" in each for each in refused] == [True] * 3, refused
