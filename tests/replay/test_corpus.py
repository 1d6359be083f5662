"""Every faulty kernel of the corpus gets its one finding, and no fixed form gets any."""

import pytest
from corpus.kernels import CASES, LAUNCHED, Bench
from hazards import checking

import membrane


def findings(rig, case, is_faulty):
    with checking() as found:
        LAUNCHED.clear()
        try:
            case.host(Bench(rig, case.source, is_faulty))
        except membrane.HazardError as error:
            refusal = str(error)
        else:
            refusal = ""
        assert not LAUNCHED
    return [*found, *filter(None, [refusal.partition(":")[0]])], found.text + refusal, bool(refusal)


@pytest.fixture
def case(request, need, name, no_gc):
    if "Oclgrind" in (needs := CASES[name].needs):
        request.getfixturevalue("with_oclgrind")
    need(*(each for each in needs if each != "Oclgrind"))
    return CASES[name]


def expect(lab, case):
    found, text, is_refused = findings(lab.rig, case, is_faulty=True)
    assert len(found) == 1 and found[0] in case.findings[0].split("|"), text
    assert case.text in text and is_refused == case.is_refused


def test_the_corpus_is_large():
    assert len(CASES) >= 50


@pytest.mark.parametrize("name", CASES)
def test_a_faulty_kernel_is_named(lab, case):
    expect(lab, case)


@pytest.mark.sampled(4)
@pytest.mark.parametrize("name", [name for name in CASES if "Oclgrind" not in CASES[name].needs])
def test_it_is_named_with_nothing_installed(lab, case, without_oclgrind):
    expect(lab, case)


@pytest.mark.parametrize("name", CASES)
def test_its_fixed_form_is_not(lab, case):
    assert findings(lab.rig, case, is_faulty=False) == ([], "", False)
