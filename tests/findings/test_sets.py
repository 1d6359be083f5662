"""Leaks and hazards are counted, merged and suppressed by one set."""

import pytest
from attrs import evolve

from membrane.findings import phrases
from membrane.findings.coverage import Coverage
from membrane.findings.finding import Finding, Frame, Group, Location, Severity, leak_finding
from membrane.findings.sets import FindingSet
from membrane.findings.summary import Child, RunSummary
from membrane.leakcheck.section import LeakSection
from membrane.sanitizer.section import HazardSection


def site(line):
    return (Frame("p.py", line, ""),)


def hazard(line, severity=Severity.ERROR):
    return Finding("race", severity, "a race", (Location("the copy", site(line)),), "Wait.")


def leak(holder, *lines):
    groups = [Group("buffer", site(line), 10, 100) for line in lines]
    return leak_finding(groups, "piling up", [holder], "Keep fewer.")


def summary(name, *findings, commands=0):
    hazards = tuple(each for each in findings if each.is_hazard)
    leaks = LeakSection(findings=tuple(each for each in findings if not each.is_hazard))
    checked = HazardSection(findings=hazards, coverage=Coverage(commands, min(commands, 1)))
    return RunSummary(sections=(leaks, checked), children=(Child(name, True),) if name else ())


def test_a_cause_is_new_once_and_then_counted():
    found, note = FindingSet(), hazard(1, Severity.NOTE)
    assert [found.add(each) for each in (note, hazard(1), hazard(1))] == [True, True, False]
    assert found.standing() == (evolve(hazard(1), count=2), note)


def test_one_list_of_patterns_suppresses_both_sorts():
    found, patterns = FindingSet(), ["race at p.py:1", "m.cache*", "*leak*"]
    everything = hazard(1), hazard(2), leak("m.cache[0]", 3), leak("m.other[0]", 4)
    assert [found.add(each, patterns) for each in everything] == [False, True, False, True]
    assert found.suppressed() == everything[::2]


def test_notes_have_a_bound_and_errors_none():
    found = FindingSet()
    assert sum(found.add(hazard(line, Severity.NOTE)) for line in range(1500)) == 1000
    assert found.add(hazard(0))


def test_the_findings_of_children_are_joined():
    own = summary("", hazard(1), hazard(9), leak("m.a[1]", 2))
    first = summary("w1", hazard(1), leak("m.a[7]", 2, 3), commands=5)
    joined = own.join([first, summary("w2", leak("m.b[7]", 2), commands=6)], ())
    both, hazards = ("the main process", "w1"), joined.section(HazardSection)
    assert hazards.errors == (evolve(hazard(1), count=2, processes=both), hazard(9))
    shared, lone = joined.section(LeakSection).leaks
    assert [(group.count, group.bytes) for group in shared.data.groups] == [(20, 200), (10, 100)]
    assert (shared.processes, lone.processes, hazards.coverage) == (both, ("w2",), Coverage(11, 2))
    assert "\n   in 2 processes: the main process, w1\n" in phrases.in_full(shared)
    assert own.join([], ()) == own


def test_two_children_of_one_name_both_count():
    joined = summary("").join([summary("w", hazard(1)), summary("w", hazard(2))], ())
    assert [each.processes for each in joined.findings] == [("w",), ("w #2",)]


def test_a_leak_of_many_sites_lists_ten_more():
    text = phrases.in_full(leak("m.a[0]", *range(14)))
    assert text.count("with 10 buffers") == 10 and "with the objects of 3 more sites" in text


def test_a_pattern_for_one_caller_leaves_the_others_under_that_holder():
    groups = [Group("buffer", (*site(1), *site(line)), 10, 100) for line in (2, 3)]
    found, companion = FindingSet(), Group("event", site(4), 10, 0)
    found.add(leak_finding([*groups, companion], "piling up", ["m.kept[0]"], ""), ["p.py:2"])
    assert [each.retained.groups for each in found.standing()] == [(groups[1],)]
    assert found.standing()[0].site == groups[1].site


@pytest.mark.parametrize("file", ["C:\\app\\vendor\\p.py", "/app/vendor/p.py"])
@pytest.mark.parametrize("pattern", ["*/vendor/*", "*\\vendor\\*"])
def test_either_separator_of_a_path_matches(file, pattern):
    finding = evolve(hazard(1), locations=(Location("the copy", (Frame(file, 1, ""),)),))
    assert not FindingSet().add(finding, [pattern])


def test_two_parameters_of_one_launch_are_two_findings():
    found = FindingSet()
    given = [evolve(hazard(1), message=str(n), kernel="f", parameter=f"x{n % 2}") for n in range(4)]
    assert [*map(found.add, given)] == [1, 1, 0, 0]


def of_launch(rule, parameter="", severity=Severity.ERROR, line=1, **more):
    return evolve(hazard(line, severity), rule=rule, kernel="f", parameter=parameter, **more)


EXPLAINED = [
    (of_launch("argument-type", "a"), of_launch("out-of-bounds", "a")),
    (of_launch("barrier"), of_launch("kernel-race")),
    (of_launch("kernel-race"), of_launch("uninitialized", "tile")),
    (of_launch("uninitialized"), of_launch("kernel-race", "out")),
    (of_launch("out-of-bounds", "a"), of_launch("crash")),
    (of_launch("uninitialized", "a", command=7), evolve(hazard(2), rule="nan", command=7)),
]


@pytest.mark.parametrize("cause, effect", EXPLAINED)
def test_a_cause_takes_the_place_of_its_effect_unless_it_is_excused(cause, effect):
    for order in (cause, effect), (effect, cause):
        found, excusing = FindingSet(), FindingSet()
        for each in order:
            found.add(each), excusing.add(each, [cause.rule])
        assert (found.standing(), excusing.standing()) == ((cause,), (effect,))


@pytest.mark.parametrize(
    "first, second",
    [
        (of_launch("argument-type", "a"), of_launch("out-of-bounds", "b")),
        (of_launch("argument-type", "a"), of_launch("out-of-bounds", "a", line=2)),
        (of_launch("argument-type", "a", Severity.NOTE), of_launch("out-of-bounds", "a")),
        (of_launch("out-of-bounds", "a"), of_launch("kernel-race")),
        (of_launch("uninitialized", "a", command=7), evolve(hazard(2), rule="nan", command=8)),
    ],
)
def test_what_has_another_cause_stands(first, second):
    found = FindingSet()
    assert found.add(first) and found.add(second) and len(found.standing()) == 2
