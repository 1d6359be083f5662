"""Every faulty kernel of the corpus gets its one finding, and no fixed form gets any."""

import pytest
from corpus.kernels import CASES, LAUNCHED, REAL_SIZE, Bench, N
from hazards import replaying

import membrane


def findings(rig, case, is_faulty, size):
    with replaying() as found:
        LAUNCHED.clear()
        try:
            case.host(Bench(rig, case.source, is_faulty, size))
        except membrane.HazardError as error:
            refusal = str(error)
        else:
            refusal = ""
        assert not LAUNCHED
    assert all(each.extent != "none" for each in found.coverage.kernels), found.coverage
    if refusal and refusal.partition(". ")[0] not in found.text:  # or it has been warned of
        found.append(refusal.partition(":")[0])
    return found, found.text + refusal, bool(refusal)


@pytest.fixture
def case(need, name, no_gc):
    need(*(each for each in CASES[name].needs if each != "Oclgrind"))
    return CASES[name]


@pytest.mark.sampled(29)
@pytest.mark.parametrize(
    "size, has_oclgrind",
    [
        (N, True),
        *(pytest.param(REAL_SIZE, each, marks=pytest.mark.unmeasured) for each in (True, False)),
    ],
)
@pytest.mark.parametrize("name", CASES)  # last, so that a case's runs share the workers' programs
def test_only_the_faulty_form_is_named(request, need, lab, case, size, has_oclgrind):
    request.getfixturevalue("with_oclgrind" if has_oclgrind else "without_oclgrind")
    if size == REAL_SIZE:
        need("speed")
    assert findings(lab.rig, case, False, size) == ([], "", False)
    if has_oclgrind or "Oclgrind" not in case.needs:
        found, text, is_refused = findings(lab.rig, case, True, size)
        assert len(found) == 1 and found[0] in case.findings[0].split("|"), text
        is_before = "reads before the start of 'a'" in case.text
        may_fault = case.reads_far or (is_before and not lab.rig.offers("memory before a buffer"))
        assert is_refused == (case.is_refused or (size == REAL_SIZE and may_fault)), text
        assert size == REAL_SIZE or case.text in text
