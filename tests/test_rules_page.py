"""Each program on the page of the rules gets the finding that is shown.

The doctor has the same programs, and its tests show that no fix gets a finding.
"""

import re
import shlex

import pytest
from manual import RULE_SECTIONS, RULES_SET_UP
from support import python

from membrane.doctor.samples import SAMPLES, SET_UP
from membrane.findings.rules import DESCRIPTIONS
from membrane.sanitizer.rules import RULES

pytestmark = [pytest.mark.sampled(15), pytest.mark.unmeasured]

# These name figures of the device.
OF_DEVICE = "device-limit", "device-difference"


def fixed(program, diff):
    old, new = (
        "".join(f"{line[1:]}\n" for line in diff.splitlines() if line[0] != sign) for sign in "+-"
    )
    assert old in program
    return program.replace(old, new)


def test_the_page_and_the_doctor_have_the_same_sample_for_every_rule():
    on_page = {n: (s.program, fixed(s.program, s.diff)) for n, s in RULE_SECTIONS.items()}
    assert on_page == {name: (each.faulty, each.fixed) for name, each in SAMPLES.items()}
    assert RULES_SET_UP == SET_UP
    assert {rule.name for rule in RULES} <= SAMPLES.keys() <= DESCRIPTIONS.keys()


@pytest.mark.parametrize("rule", RULE_SECTIONS)
def test_a_rule(tmp_path, need, with_oclgrind, rule):
    section, rig = RULE_SECTIONS[rule], need("redzones", "stray writes")
    if rule == "nondeterminism" and rig.queue.device.max_compute_units == 1:
        pytest.skip("one core keeps to one order")
    before, _, command = section.command.partition("membrane run ")
    variables = dict(word.split("=") for word in before.split())
    (tmp_path / "app.py").write_text(RULES_SET_UP + section.program)
    words = "-m", "membrane", "run", *shlex.split(command)

    def plain(text):
        return re.sub(r"\d[\d,]*" if rule in OF_DEVICE else r"#\d+", "_", text)

    for _ in range(5 if rule == "nondeterminism" else 1):  # a device that varies can repeat itself
        text = plain(python(*words, cwd=tmp_path, env=variables).stderr)
        if plain(section.finding) in text:
            break
    assert plain(section.finding) in text, text
