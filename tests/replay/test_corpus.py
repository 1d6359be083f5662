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
    return [*found, *filter(None, [refusal.partition(":")[0]])], found.text + refusal, bool(refusal)


@pytest.fixture
def case(need, name, no_gc):
    need(*(each for each in CASES[name].needs if "Oclgrind" not in each))
    return CASES[name]


@pytest.fixture(params=[N, REAL_SIZE], ids=["small", "real size"])
def size(request, need):
    need(*(["speed"] if request.param == REAL_SIZE else []))
    return request.param


@pytest.fixture(params=["with_oclgrind", "without_oclgrind"])
def has_oclgrind(request):
    request.getfixturevalue(request.param)
    return request.param == "with_oclgrind"


@pytest.mark.sampled(13)
@pytest.mark.parametrize("name", CASES)
def test_the_faulty_form_is_named_and_the_fixed_form_is_not(lab, case, size, has_oclgrind):
    assert findings(lab.rig, case, False, size) == ([], "", False)
    if has_oclgrind or "Oclgrind" not in case.needs:
        found, text, is_refused = findings(lab.rig, case, True, size)
        assert len(found) == 1 and found[0] in case.findings[0].split("|"), text
        assert is_refused == case.is_refused, text
        if size == N and (has_oclgrind or "Oclgrind's words" not in case.needs):
            assert case.text in text
