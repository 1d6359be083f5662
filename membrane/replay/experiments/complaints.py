"""Make findings of Oclgrind's complaints. Invalid accesses and races have files of their own."""

from __future__ import annotations

import re

from ..capture import one_of
from ..oclgrind import Complaint
from ..skips import Skip
from . import access, bounds, invalid_accesses, order, races
from .evidence import INVALID, Evidence

BARRIER, UNDEFINED = "barrier", "undefined-behavior"

_LACK = re.compile("OCLGRIND FATAL ERROR: (?!Encountered)")
_KNOWN_AS_UNDEFINED = re.compile("without waiting|wait event|divergence|Unaligned")


def report(evidence: Evidence, is_whole: bool) -> None:
    """If it `is_whole`, Oclgrind got all of the launch."""
    trial, complaints = evidence.trial, [each for log in evidence.logs for each in log.complaints]
    invalid_accesses.report(evidence)
    races.report(evidence)
    known = {each.rule for each in trial.findings}
    firsts = {re.sub(r"\d", "", each.title): each for each, _ in reversed(evidence.proved)}
    for each in firsts.values():
        if not any(pattern.match(each.title) for pattern in (INVALID, races.RACE, _LACK)):
            _other(evidence, each, known)
    if any(_LACK.match(each.title) for each in complaints):
        trial.skip(Skip.OCLGRIND)
    elif any(log.is_cut for log in evidence.logs):  # any other reason for that has been noted
        trial.skip(Skip.OCLGRIND_START if evidence.has_read_beyond else Skip.OCLGRIND_LOG)
    elif any(not races.RACE.match(each.title) for each, _ in evidence.doubtful):
        trial.skip(Skip.OCLGRIND_START)
    elif is_whole and not complaints:
        order.retract(trial)


def _other(evidence: Evidence, complaint: Complaint, known: set[str]) -> None:
    """`known` are the rules that have found something in this launch."""
    title = complaint.title
    if title == "Work-group divergence detected (barrier)":
        message = "has a barrier that only some work-items of a group reach"
        remedy = (
            "Move it out of the condition or the loop, and let no work-item return before it. "
            "A GPU may hang there."
        )
        evidence.report(BARRIER, message, remedy, evidence.lines(complaint, "the barrier"))
    elif title == "Work-group divergence detected (async copy)":
        message = "has an asynchronous copy with different arguments in different work-items"
        remedy = "The group makes one copy together, so let each work-item ask for all of it."
        evidence.report(UNDEFINED, message, remedy, evidence.lines(complaint, "the copy")[:1])
    elif "from write-only" in title:
        # A store to one component of a vector is compiled to a load and a store of it all.
        if access.RULE not in known and not any("load <" in i.text for i in complaint.instructions):
            given = [each for each in evidence.capture.arguments if each.is_write_only]
            message = f"reads {one_of(given)}, which was made WRITE_ONLY"
            lines = evidence.lines(complaint, "the access")
            evidence.report(access.RULE, message, access.WRITE_ONLY_REMEDY, lines, given[0])
    elif "not aligned" in title:
        message = "uses a pointer that is not aligned to its type"
        remedy = "Use vloadn and vstoren, or align the offset. A GPU may fault there."
        lines = evidence.lines(complaint, "the access")
        evidence.report(access.RULE, message, remedy, lines)
    elif "exceeds static array size" in title:
        if not known:
            message = "indexes an array beyond its declared size"
            remedy = "Check that index. All is well if it is meant to run on into the next row."
            lines = evidence.lines(complaint, "the access")
            evidence.report(bounds.RULE, message, remedy, lines, is_proved=False)
    else:
        is_proved = bool(_KNOWN_AS_UNDEFINED.search(title))
        remedy = "OpenCL leaves the result undefined, so it may be right here and wrong elsewhere."
        remedy = (
            remedy if is_proved else "membrane does not know this complaint. It may be harmless."
        )
        lines = evidence.lines(complaint, "the place")
        evidence.report(UNDEFINED, f"makes Oclgrind say: {title}", remedy, lines, None, is_proved)
