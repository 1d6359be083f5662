"""What a verdict says of the kernels that were not replayed."""

from attrs import evolve
from hazards import verdict_on

from membrane.findings.coverage import Coverage, Replays
from membrane.reports.views.hazards import gaps

SKIPPED = Replays("k", 1, True, "none", "it was large", launches=2)
OF_PYOPENCL = Replays("fill", 2, False, "full")


def coverage(*kernels):
    replayed = sum(each.launches for each in kernels if each.extent != "none")
    return Coverage(9, launches=9, replayed=replayed, kernels=kernels)


def test_the_replay_of_a_librarys_kernel_is_no_all_clear():
    verdict = verdict_on(coverage(SKIPPED, OF_PYOPENCL))
    assert verdict == "none of your kernels was replayed; no hazards found on the host."
    assert verdict_on(coverage(OF_PYOPENCL)) == "no hazards found."


def test_only_a_kernel_that_was_never_replayed_gets_a_note():
    assert [each.kernel for each in coverage(SKIPPED, OF_PYOPENCL).notes()] == ["k"]
    assert not coverage(SKIPPED, evolve(SKIPPED, extent="part")).notes()
    assert not coverage(evolve(SKIPPED, is_allowed=True)).notes()
    assert coverage(SKIPPED, evolve(SKIPPED, extent="full", program=3)).notes()


def test_the_launches_of_processes_add_up():
    total = coverage(SKIPPED) + coverage(SKIPPED, OF_PYOPENCL)
    assert "Not replayed: kernel 'k' (4 launches), because it was large." in gaps(total)[0]
    assert (total - coverage(SKIPPED, OF_PYOPENCL)) == coverage(SKIPPED)
