"""``membrane.leaks()``, and the patterns that excuse findings."""

import re

import pytest
from corpus import START
from corpus.programs import LEAKING
from support import python, script

from membrane.findings import suppression
from membrane.findings.finding import Frame, Group, leak_finding

pytestmark = pytest.mark.sampled(8)


def test_leaks_are_values_that_print_and_save(tmp_path):
    output = script(f"""
        before = [rig.buffer() for _ in range(30)]
        membrane.debug()
        assert membrane.leaks() == [] and "nothing was watched" in str(membrane.leaks())
        kept = [rig.buffer() for _ in range(20)]
        membrane.debug()
        found = membrane.leaks()
        (leak,) = found
        assert (leak.holder, leak.bytes, leak.count) == ("__main__.kept[0]", 20 * 4096, 20)
        assert leak.site[0].function == "buffer" and leak.remedy.startswith("Keep fewer")
        assert found[-1] is leak and leak.holder in str(leak) and hash(leak)
        assert not membrane.leaks(allow=leak.pattern) and membrane.leaks(allow="*before*")
        kept.clear()
        assert not membrane.leaks() and len(membrane.live(cl.Buffer)) == 30
        found.save({str(tmp_path / "s.json")!r}), found.save({str(tmp_path / "s.html")!r})
        print(found)
    """)
    assert output.startswith("membrane: 1 leak found, 80 KiB.\n")
    assert python("-m", "membrane", "show", tmp_path / "s.json").stdout == output
    assert "__main__.kept[0]" in (tmp_path / "s.html").read_text("utf-8")


SERVICE = """
def serve():
    answers, ring = [], [None] * 100
    for n in range(60):
        answers.append(rig.buffer())
        ring[n] = rig.buffer()
serve()
print(*(leak.holder for leak in membrane.leaks()))
"""


def test_a_local_is_remembered_however_debug_mode_began(tmp_path):
    outputs = [
        script("membrane.debug()" + SERVICE),
        script(SERVICE, env={"MEMBRANE_DEBUG": "1"}),
        script(SERVICE, run_in=tmp_path),
    ]
    assert all(re.fullmatch(r"answers\[0\] \(a local of serve\S* at \S*\n", o) for o in outputs)


def test_without_debug_mode_there_is_no_all_clear():
    script("""
        import pytest
        for _ in range(2):
            with pytest.raises(RuntimeError, match="call membrane.debug"):
                membrane.leaks()
            membrane.debug(), membrane.debug(False)
    """)


TWO = """
class Solver: history = []
solver, history = Solver(), []
for _ in range(20):
    solver.history.append(rig.buffer())
    history.append(cl.Buffer(ctx, RW, 64))
"""


@pytest.mark.parametrize(
    "patterns, verdict",
    [
        (["*Solver.history*"], "1 leak found, 1.2 KiB; 1 excused."),
        (["__main__.history[0]"], "1 leak found, 80 KiB; 1 excused."),
        (["support.py:* in buffer", "*/p.py:12"], "no leaks found; 2 excused."),
        (["history"], "2 leaks found, 81.2 KiB."),
    ],
)
@pytest.mark.unmeasured
def test_a_pattern_matches_a_holder_or_a_site(report, patterns, verdict):
    status, text = report(TWO, *(f"--allow={pattern}" for pattern in patterns))
    assert text.startswith(f"membrane: {verdict}\n") and (status == 0) == ("no " in verdict), text


def test_one_holder_does_not_excuse_another(report):
    source = "one = [rig.buffer() for _ in range(20)]\nother = one[:]"
    status, text = report(source, "--allow=*.one*")
    assert status == 3 and "held by __main__.other[0]" in text and ".one" not in text


@pytest.mark.parametrize("name", list(LEAKING)[::9])
@pytest.mark.unmeasured
def test_the_pattern_that_a_finding_shows_excuses_it_in_the_next_run(report, name):
    patterns = re.findall('allow "(.*)"', report(LEAKING[name][0], start=START)[1])
    status, text = report(LEAKING[name][0], *(f"--allow={pattern}" for pattern in patterns))
    assert status == 0 and f"; {len(patterns)} excused" in text, text


@pytest.mark.parametrize(
    "holder, next_run, neighbour",
    [
        ("m.a[3].base_data", "m.a[70]", "m.ab[3]"),
        ("m.f.<lru_cache>[(1, 2)]", "m.f.<lru_cache>['x']", "m.f2.<lru_cache>[1]"),
        ("m.s(.previous 3,000 times).x", "m.s(.previous 12 times).x", "m.s.other[0]"),
        (
            "a[0] (a local of f() at p.py:3)",
            "a[1] (a local of f() at p.py:9)",
            "a[0] (a local of g()",
        ),
        ("a (a local of f() at p.py:3)", "a (a local of f() at p.py:4)", "ab (a local of f() at p"),
        ("m.pool (through A.pool)", "m.pool (through A.pool)", "m.pool2 (through A.pool)"),
    ],
)
def test_a_shown_pattern_is_narrow(holder, next_run, neighbour):
    group = Group("buffer", (Frame("p.py", 1, ""),), 1, 1)
    first, *others = (
        leak_finding([group], "", [each], "") for each in (holder, next_run, neighbour)
    )
    standing, excused = suppression.split([first, *others], [suppression.pattern_for(first)])
    assert (standing, excused) == ((others[1],), (first, others[0]))
