"""Ways in which programs make a kernel's source. In each, one line reads ``y[i + ...]``."""

import textwrap

HEAD = "kernel void slope(global const int *y, global int *out) {"
BODY = "    int i = get_global_id(0);\n    out[i] = y[i + 1];\n}\n"
KERNEL = f"{HEAD}\n{BODY}"
TOOLS = "int twice(int v) {\n    return 2 * v;\n}\n"
# It has the same lines, in a kernel that is not built.
DECOY = f'OTHER = """\n{KERNEL.replace("slope", "other")}"""\n'.replace("y[i + 1]", "y[i +1]")
IMPORTS = "import pathlib, string, textwrap\nhere = pathlib.Path(__file__).parent\n"


def braces_doubled(text):
    return text.replace("{", "{{").replace("}", "}}")


def with_gap(placeholder, text=KERNEL):
    return text.replace("+ 1", f"+ {placeholder}")


LINES = KERNEL.splitlines()
WAYS = {
    "plain": f'{DECOY}launch("""\n{KERNEL}""")',
    "bytes": f'launch(b"""{KERNEL}""".decode())',
    "raw, with a printf": f'launch(r"""{HEAD}\nif (y[0] < 0) printf("%d\\n", y[0]);\n{BODY}""")',
    "indented": f'launch(textwrap.dedent("""\\\n{textwrap.indent(KERNEL, "    ")}""").strip())',
    "f-string": f'{DECOY}gap = 1\nlaunch(f"""\n{with_gap("{gap}", braces_doubled(KERNEL))}""")',
    "format": f'launch("""{with_gap("{gap}", braces_doubled(KERNEL))}""".format(gap=1))',
    "percent": f'launch("""%s\n{with_gap("%d")}""" % ({TOOLS!r}, 1))',
    "Template": f'launch(string.Template("""{with_gap("$gap")}""").substitute(gap=1))',
    "replace": f'{DECOY}launch("""{with_gap("GAP")}""".replace("GAP", "1"))',
    "Mako": f'''from mako.template import Template
launch(Template("""{HEAD}
% if is_fast:
    out[0] = 0;
% endif
{with_gap("${gap}", BODY)}""").render(is_fast=False, gap=1))''',
    "adjacent literals": "launch(\n" + "".join(f"    {x + chr(10)!r}  # ;\n" for x in LINES) + ")",
    "one line of several literals": "launch(\n" + "".join(f"    {x!r}\n" for x in LINES) + ")",
    "a list": DECOY + 'launch("\\n".join([\n' + "".join(f"    {x!r},\n" for x in LINES) + "]))",
    "added up": 'text = ""\n' + "".join(f"text += {x!r} + '\\n'\n" for x in LINES) + "launch(text)",
    "the same twice": f'''def unused():
    return """{KERNEL.replace("y[i + 1]", "y[i +1]")}"""
def used():
    text = """{KERNEL}"""
    launch(text)
used()''',
    "another module": {
        "p.py": "import kernels_of_way as k\nlaunch(k.SOURCE)",
        "kernels_of_way.py": f'SOURCE = """\n{KERNEL}"""',
    },
    "a file": {
        "p.py": 'launch((here / "kernels" / "slope.cl").read_text("latin-1"))',
        "kernels/slope.cl": f"// \xe9\n{KERNEL}".replace("\n", "\r\n"),
        "old/slope.cl": f"// \xe9\n{KERNEL}".replace("y[i + 1]", "y[i +1]"),
        "kernels/copy of it.cl": f"// \xe9\n{KERNEL}".replace("y[i + 1]", "y[i +1]"),
    },
    "a formatted file": {
        "p.py": 'launch(open("slope.txt").read() % {"gap": 1})',
        "slope.txt": with_gap("%(gap)d"),
    },
    "files that are joined": {
        "p.py": 'files = sorted(here.glob("*.cl"))\n'
        'launch("#define A\\n" + "".join(f.read_text() for f in files))',
        "1.cl": TOOLS,
        "2.cl": f"\n\n{KERNEL}",
    },
    "a header": {
        "p.py": f"""launch('#include "read.h"\\n{HEAD} copy(y, out); }}', "-I inc")""",
        "inc/read.h": f"// A header\n{KERNEL.replace('kernel void slope', 'void copy')}",
    },
    "a line directive": f'launch("""#line 1\n#line 70 "elsewhere.cl"\n{KERNEL}""")',
    "ElementwiseKernel": """from pyopencl.elementwise import ElementwiseKernel
unused = ElementwiseKernel(ctx, "int *y, int *out", "out[i] = y[i]")
slope = ElementwiseKernel(
    ctx,
    "const int *y, int *out",
    "out[i] = y[i + 1]",
)
slope(ones(), ones())""",
    "ReductionKernel": """from pyopencl.reduction import ReductionKernel
total = ReductionKernel(
    ctx, "int32", neutral="0", reduce_expr="a + b", arguments="const int *y",
    map_expr="y[i + 1]",
)
total(ones()).get()""",
}


def write(folder, way, edit=lambda text: text):
    """Return the file and the number of the line with the read."""
    files = WAYS[way] if isinstance(WAYS[way], dict) else {"p.py": WAYS[way]}
    found = []
    for name, text in files.items():
        text = IMPORTS + text if name == "p.py" else text
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(edit(text).encode("latin-1"))
        found += [(name, at) for at, x in enumerate(text.splitlines(), 1) if "y[i + " in x]
    (only,) = found
    return only
