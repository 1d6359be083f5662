"""A new format is one function and one line in a table."""

from support import python

TOY = """
import sys, membrane
from membrane.reports import formats

def render(report):
    rows = (f"{f.rule},{f.severity.value},{f.site[0].line}" for f in report.summary.findings)
    return " ".join(sorted(rows)).encode()

formats.WRITERS["csv"] = formats.Writer("a row for each finding", (".csv",), render)
"""
COMMAND = TOY + "from membrane.frontends import cli\nsys.exit(cli.main())"
PROGRAM = """\
from support import *
rig = Rig()
kept = [cl.Buffer(rig.ctx, RW, 64) for _ in range(50)]
cl.enqueue_copy(rig.queue, np.empty(4), kept[0])
"""


def test_it_gets_a_flag_of_run_and_of_show(tmp_path):
    (tmp_path / "p.py").write_text(PROGRAM)
    python("-c", COMMAND, "run", "--check", "--csv=a", "--json=r.json", "p.py", cwd=tmp_path)
    assert python("-c", COMMAND, "show", "--csv=b", "r.json", cwd=tmp_path).returncode == 0
    rows = [(tmp_path / name).read_text() for name in "ab"]
    assert rows == ["leak,error,3 uninitialized,error,4"] * 2


def test_leaks_are_saved_in_it_by_their_suffix(tmp_path):
    (tmp_path / "p.py").write_text(PROGRAM)
    source = TOY + "membrane.debug()\nimport p\nmembrane.leaks().save('R.CSV')"
    assert python("-c", source, cwd=tmp_path).stderr == ""
    assert (tmp_path / "R.CSV").read_text() == "leak,error,3"
