"""A kernel's line is named by the file in which it was written, or else not by any file."""

import re
import runpy
import sys

import pyopencl as cl
import pyopencl.array as cla
import pytest
import ways
from hazards import replaying
from support import python
from ways import HEAD, KERNEL, WAYS

from membrane.sourcemap import matching


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "ways")  # its own strings would be the origin
    yield tmp_path
    sys.modules.pop("kernels_of_way", None)


def run(rig, file):
    def ones():
        return cla.zeros(rig.queue, 64, "int32") + 1

    def launch(source, options=""):
        (kernel,) = cl.Program(rig.ctx, source).build(options).all_kernels()
        kernel(rig.queue, (64,), None, ones().data, ones().data).wait()

    runpy.run_path(str(file), {"ctx": rig.ctx, "launch": launch, "ones": ones})


def misspelt(text):
    return re.sub(r"y(\[i ?\+)", r"z\1", text)


def build_error(rig, file):
    with pytest.raises(cl.RuntimeError) as caught:
        run(rig, file)
    return str(caught.value).splitlines()[-3:]


@pytest.mark.parametrize("way", WAYS)
def test_a_build_error(rig, folder, way):
    name, line = ways.write(folder, way, misspelt)
    place, quoted, caret = build_error(rig, folder / "p.py")
    text = (folder / name).read_text("latin-1").splitlines()[line - 1]
    column = text.index("z[i + ") + 1
    assert place.startswith(f"{name}:{line}:{column}: error: use of undeclared identifier 'z'")
    assert quoted == f"{line:5} | {text}" and quoted[caret.index("^") :].startswith("z[")


@pytest.mark.sampled(8)
@pytest.mark.parametrize("way", WAYS)
def test_a_finding(need, with_oclgrind, folder, way):
    name, line = ways.write(folder, way)
    with replaying() as found:
        run(need("redzones"), folder / "p.py")
    assert found == ["out-of-bounds"]
    assert f"\n   the read at {name}:{line}: " in found.text
    assert "reads index 64, and the length is 64" in found.text


WRONG = misspelt(KERNEL)
HIDDEN = f"bytes.fromhex({WRONG.encode().hex()!r}).decode()"
UNCERTAIN = {
    "two equal literals": f'a = """{WRONG}"""\nb = """{WRONG}"""\nlaunch(a)',
    "a kernel of another name": f'a = """{WRONG}"""\nlaunch(a[:12] + a[12].upper() + a[13:])',
    "a line in a test": f"a = {WRONG.splitlines()[2]!r}\nlaunch({HIDDEN})",
    "a message": f'a = "{{}}i{{}}t[{{}}"\nlaunch({HIDDEN})',
    "a file that has changed": f"""text = {HIDDEN}
open("k.cl", "w").write(text.replace("int i", "uint i"))
launch(text)""",
}


@pytest.mark.parametrize("case", UNCERTAIN)
def test_what_is_not_certain_keeps_its_line_in_the_source(rig, folder, case):
    (folder / "p.py").write_text(UNCERTAIN[case])
    place, quoted, _ = build_error(rig, folder / "p.py")
    assert place.startswith("<kernel source>:3:14: error") and quoted.endswith("z[i + 1];")


def test_a_template_is_not_stretched_over_two_kernels(rig, folder):
    second = f"{HEAD}\n    int i = get_global_id(0);\n    out[i] = %s;\n    out[0] = 7; }}"
    program = f'a = """{second}"""\nb = """{WRONG}"""\nlaunch(b + "#if 0\\n" + a % 1 + "\\n#endif")'
    (folder / "p.py").write_text(program)
    assert build_error(rig, folder / "p.py")[0].startswith("p.py:7:14: error")


def test_nothing_is_matched_for_a_correct_program(rig, folder):
    ways.write(folder, "a file", lambda text: text.replace("+ 1]", "+ 0]"))
    before = matching.map_of.cache_info()
    with replaying() as found:
        run(rig, folder / "p.py")
    assert found == [] and matching.map_of.cache_info() == before


@pytest.mark.exhaustive
@pytest.mark.unmeasured
def test_in_a_notebook_the_latest_cell_counts(need, with_oclgrind):
    need("redzones")
    cells = [
        "import membrane\nfrom support import *\nrig = Rig()\nmembrane.check()",
        f'text = """{KERNEL}"""',
        f'# again\ntext = """\n{KERNEL}"""',
        "k = cl.Program(rig.ctx, text).build().slope\n"
        "k(rig.queue, (1024,), None, rig.buffer(), rig.buffer())",
        f'cl.Program(rig.ctx, """{WRONG}""").build()',
        "ctx = rig.ctx\n%load_ext pyopencl.ipython_ext",
        f"%%cl_kernel\n// More\n{WRONG}",
    ]
    source = f"""from IPython.core.interactiveshell import InteractiveShell as Shell
for cell in {cells!r}:
    Shell.instance(colors="nocolor").run_cell(cell, store_history=True)"""
    done = python("-c", source)
    assert "the read at In[3]:5: out[i] = y[i + 1];" in done.stderr
    assert "In[5]:3:14: error: use of undeclared identifier 'z'" in done.stdout
    assert "In[7]:5:14: error" in done.stdout


def test_chance_matches_in_another_module_place_nothing(rig, folder):
    similar = "kernel void kw(global float *w) {{ w[0] = {value}; }}"
    other = f"import pyopencl\na = 'w[1]', {similar!r}.replace('float', 'x')"
    (folder / "kernels_of_way.py").write_text(other)
    (folder / "p.py").write_text("""import kernels_of_way
rows, word = "".join(f"w[{n}] = {'z' * (not n)}{n};\\n" for n in range(2)), "z0;"
launch(f"kernel void kw(global int *w) {{\\n{rows}}}")""")
    assert build_error(rig, folder / "p.py")[0].startswith("<kernel source>:2:8: error")
