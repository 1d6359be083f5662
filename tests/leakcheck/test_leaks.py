"""What the report of ``membrane run`` says about programs that leak, and that do not."""

import re

import pytest
from corpus import START
from corpus.programs import CLEAN, LEAKING

pytestmark = pytest.mark.sampled(32)


@pytest.mark.parametrize("name", LEAKING)
def test_a_leak_is_named(report, name):
    source, (verdict, *phrases) = LEAKING[name]
    status, text = report(source)
    assert status == 3 and text.startswith(f"membrane: {verdict}"), text
    findings = re.split("^At the ", text, flags=re.M)[0]
    lines = enumerate((START + source).splitlines(), 1)
    named = [rf"p\.py:{number}\b" for number, line in lines if line.endswith("# named")]
    patterns = [*named, *map(re.escape, phrases)]
    assert [pattern for pattern in patterns if not re.search(pattern, findings)] == [], text


SLOW_MACHINE = """\
import types, time, membrane.leakcheck.debug as scheduler
scheduler.time = types.SimpleNamespace(monotonic=lambda: 100 * time.monotonic())
"""


@pytest.mark.parametrize("name", ["cycles, collected as it goes", "a local of main"])
def test_a_slow_machine_makes_the_same_scans(report, name):
    source, (verdict, *phrases) = LEAKING[name]
    _, text = report(source, start=SLOW_MACHINE + START)
    assert [phrase for phrase in (verdict, *phrases) if phrase not in text] == [], text


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.unmeasured
def test_a_clean_program_gets_a_short_calm_report(report, name):
    status, text = report(CLEAN[name])
    assert status == 0 and text.startswith("membrane: no leaks found.\n"), text
    assert len(text.splitlines()) <= 4, text
