"""A new rule is one class and one line in a list."""

import html

import numpy as np
import pyopencl as cl
from hazards import checking, i32
from support import python

from membrane.registry.state import StateKey
from membrane.sanitizer import rules
from membrane.sanitizer.rule import Rule, at, made


class Unlucky(Rule):
    name = "unlucky"

    def __init__(self, order):
        super().__init__(order)
        self.starts = StateKey()

    def before(self, command, accesses):
        for access in accesses if command.kind == "launch" else ():
            first = access.span[:4]
            self.starts.set(access, (access.reader.read(first), access.read_after(first)))

    def after(self, command, accesses):
        for access in accesses if command.kind == "launch" else ():
            before, probe = self.starts.get(access)
            if before.view(np.int32)[0] != 13 == probe.data.view(np.int32)[0]:
                message = f"{command} on {command.global_size} wrote 13 to {access}"
                yield self.finding(True, message, at(command), [made(access.record)], "Write 14.")


def test_it_warns_and_can_be_allowed(lab, monkeypatch):
    monkeypatch.setattr(rules, "RULES", [*rules.RULES, Unlucky])
    with checking() as found:
        buffer = lab.zeros()
        lab.put(lab.queue, (2,), None, buffer, i32(12))
        lab.put(lab.queue, (3,), None, buffer, i32(13))
        lab.put(lab.queue, (4,), None, buffer, i32(13))
    assert found == ["unlucky"] and "kernel 'put' on (3,) wrote 13 to 'p', a buffer" in found.text
    with checking(allow="unlucky at test_new_rule.py:*") as found:
        lab.put(lab.queue, (3,), None, lab.zeros(), i32(13))
        cl.enqueue_copy(lab.queue, np.empty(1000, i32), lab.blank())
    assert found == ["uninitialized"]


COMMAND = f"""
import runpy, sys
from membrane.frontends import cli
from membrane.sanitizer import rules
rules.RULES.append(runpy.run_path({__file__!r})["Unlucky"])
sys.exit(cli.main())
"""


def test_it_reaches_the_report_the_files_and_the_exit_status(tmp_path):
    (tmp_path / "p.py").write_text(
        "from support import *\nrig = Rig()\n"
        "for _ in range(2): rig.put(rig.queue, (1,), None, rig.buffer(), np.int32(13))"
    )
    flags = "--check", "--json", "r.json", "--html", "r.html"
    done = python("-c", COMMAND, "run", *flags, "p.py", cwd=tmp_path)
    shown = python("-m", "membrane", "show", "r.json", cwd=tmp_path).stdout
    assert done.returncode == 4 and shown.startswith("membrane: 1 hazard found")
    for text in (done.stderr, shown, (tmp_path / "r.html").read_text("utf-8")):
        assert "[2 times]" in text and "Write 14." in text
        assert "unlucky in kernel 'put' at p.py:3" in html.unescape(text)
