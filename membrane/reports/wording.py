"""The verdicts on a run, and the other sentences that the terminal and the page share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Literal, NamedTuple

from attrs import evolve

from ..findings import phrases
from ..findings.coverage import Coverage
from ..findings.finding import Finding, Group
from ..findings.summary import Rebuild, RunSummary, WorkSeen
from ..leakcheck.census import Stats
from ..registry.formatting import counted, format_size

Tone = Literal["bad", "unsure", "good"]

HAZARD_NOTES = "Notes, on what may be deliberate"
_ENDINGS = {
    "error": "the program ended with an error",
    "crash": "the program crashed",
    "unknown": "the program crashed or was killed",
}


def size(value: int, sign: str = "") -> str:
    return (sign if value > 0 else "") + format_size(value)


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else str(timedelta(seconds=round(seconds)))


def end(summary: RunSummary) -> str:
    if is_cut_off(summary):
        return "When it last saved its findings"
    return "At the end" if summary.has_ended else "Still running"


def live(groups: Sequence[Group]) -> str:
    count = counted(sum(group.count for group in groups), "live object")
    return f"{count}, {format_size(sum(group.bytes for group in groups))}."


def extent(found: Sequence[Finding]) -> tuple[str, str]:
    count = sum(group.count for each in found for group in each.retained.groups)
    return counted(count, "OpenCL object"), format_size(sum(each.retained.bytes for each in found))


def left_behind(found: Sequence[Finding]) -> str:
    if not found:
        return "This cell left no OpenCL object behind."
    return "This cell left {} behind, {}.".format(*extent(found))


def is_cut_off(summary: RunSummary) -> bool:
    """Tell whether it has only what the program had saved before its end."""
    return summary.ending in ("crash", "unknown")


def _doubt(summary: RunSummary) -> str:
    """Return why no all-clear can be given, though no leak was found."""
    grown = summary.unexplained_bytes + sum(c.unexplained_bytes for c in summary.children)
    is_too_short = summary.undecided or summary.seen is not WorkSeen.ENOUGH
    if is_cut_off(summary) or (summary.ending and is_too_short and not (grown or summary.unused)):
        return _ENDINGS[summary.ending]
    if summary.seen is WorkSeen.NOTHING:
        return "nothing was watched: no OpenCL object was made"
    if grown:
        return f"memory grew by {format_size(grown)} that OpenCL objects do not explain"
    if summary.unused:
        unused = format_size(sum(each.retained.bytes for each in summary.unused))
        return f"nothing keeps growing, but {unused} piled up early and was never used again"
    if summary.undecided or summary.seen is WorkSeen.TOO_LITTLE:
        return "the run was too short to judge leaks"
    if cut_off := sum(not child.has_ended for child in summary.children):
        return f"no leaks so far, but {cut_off} of the child processes gave no final report"
    return ""


def leak_tone(summary: RunSummary) -> Tone:
    is_bad = summary.leaks or summary.faults or is_cut_off(summary)
    return "bad" if is_bad else "unsure" if _doubt(summary) else "good"


def _excused(count: int, subject: str) -> str:
    text = counted(count, f"excused {subject}") if subject else f"{count} excused"
    return f"; {text}" if count else ""


def leak_verdict(summary: RunSummary, subject: str = "") -> str:
    """With a `subject`, what was excused is named, as it has to be beside another verdict."""
    if summary.leaks:
        total = sum(each.retained.bytes for each in summary.leaks)
        text = f"{counted(len(summary.leaks), 'leak')} found"
        text += f", {format_size(total)}" if total else ""
        text += f"; {_ENDINGS[summary.ending]}" if is_cut_off(summary) else ""
    else:
        text = _doubt(summary) or "no leaks found"
    text += _excused(len(summary.suppressed_leaks), subject)
    if summary.faults:
        text += f"; {_raised(summary)}"
    return text + "."


def _raised(summary: RunSummary) -> str:
    return f"{counted(len(summary.faults), 'fault')} raised"


def hazard_verdict(summary: RunSummary, subject: str = "") -> str:
    assert summary.coverage is not None
    errors, notes = len(summary.hazard_errors), len(summary.hazard_notes)
    excused = _excused(len(summary.suppressed_hazards), subject)
    if is_cut_off(summary) and not (errors or notes):
        return f"the checks had found nothing before that{excused}."
    return hazard_verdict_of(summary.coverage, errors, notes, excused)


def hazard_verdict_of(coverage: Coverage, errors: int, notes: int, excused: str = "") -> str:
    if errors:
        text = f"{counted(errors, 'hazard')} found"
        text += f", and {counted(notes, 'note')}" if notes else ""
    elif notes:
        text = f"no hazard is certain, but see {counted(notes, 'note')}"
    elif coverage.lacks_replay:
        which = "none of your kernels" if coverage.replayed else "no kernel"
        text = f"{which} was replayed; no hazards found on the host"
    elif coverage.commands:
        text = "no hazards found"
    else:
        text = "nothing was checked for hazards: no command was enqueued"
    text += excused
    if coverage.unprobed:
        text += f"; {counted(coverage.unprobed, 'command')} could be checked only in part"
    if skipped := sum(coverage.not_replayed.values()):
        text += f"; {_launches(skipped)} could not be replayed in full"
    return text + "."


def joined(texts: Iterable[str]) -> str:
    """Make one verdict of several."""
    return "; ".join(text.removesuffix(".") for text in texts) + "."


def _launches(count: int) -> str:
    return f"{count:,} launch{'es' * (count != 1)}"


def _because(reasons: Mapping[str, int]) -> str:
    ranked = sorted(reasons.items(), key=lambda each: -each[1])
    return "; ".join(f"{count:,} because {reason}" for reason, count in ranked)


def _kernels_left_out(coverage: Coverage) -> Iterator[str]:
    for extent, title in ("none", "Not replayed"), ("part", "Replayed only in part"):
        by_reason: dict[str, Counter[str]] = {}
        for each in coverage.kernels:
            if each.extent == extent:
                by_reason.setdefault(each.reason, Counter())[each.kernel] += each.launches
        clauses = []
        for reason, kernels in by_reason.items():
            names = ", ".join(f"{name!r} ({_launches(count)})" for name, count in kernels.items())
            clauses.append(f"kernel{'s' * (len(kernels) > 1)} {names}, because {reason}")
        if clauses:
            yield f"{title}: {'; '.join(clauses)}."


def gaps(coverage: Coverage) -> list[str]:
    """Return what the verdict does not cover, in two lines at most."""
    parts = [f"Checked only in part: {_because(coverage.reasons)}."] if coverage.reasons else []
    if coverage.launches:
        parts.append(f"Replayed {coverage.replayed:,} of {_launches(coverage.launches)}.")
        if coverage.kernels:
            parts += _kernels_left_out(coverage)
        elif coverage.not_replayed:
            parts.append(f"Not replayed in full: {_because(coverage.not_replayed)}.")
    found = [" ".join(parts)] if parts else []
    if coverage.without_oclgrind:
        found.append(
            "Oclgrind was not found. It would also check barriers, declared arrays and more races: "
            "install it, as with `apt install oclgrind`, or set MEMBRANE_OCLGRIND."
        )
    return found


def hazard_tone(summary: RunSummary) -> Tone:
    assert summary.coverage is not None
    coverage = summary.coverage
    has_gaps = coverage.unprobed or coverage.not_replayed or coverage.lacks_replay
    is_unsure = summary.hazard_notes or has_gaps or not coverage.commands
    return "bad" if summary.hazard_errors else "unsure" if is_unsure else "good"


class Verdict(NamedTuple):
    tone: Tone
    text: str
    is_of_hazards: bool


def verdicts(summary: RunSummary) -> list[Verdict]:
    """Return that on hazards, if the checks were on, and that on leaks. The worst comes first."""
    if summary.coverage is None:
        return [Verdict(leak_tone(summary), leak_verdict(summary), False)]
    found = [
        Verdict(hazard_tone(summary), hazard_verdict(summary, "hazard"), True),
        Verdict(leak_tone(summary), leak_verdict(summary, "leak"), False),
    ]
    # Most checked programs are too short for a verdict on leaks, and that is no bad news.
    is_in_doubt = has_memory_to_explain(summary)
    return sorted(found, key=lambda each: (each.tone != "bad", each.tone == "good" and is_in_doubt))


def verdict(summary: RunSummary) -> str:
    """Return the one line that covers it all."""
    if summary.coverage is None:
        return leak_verdict(summary)
    parts = verdicts(evolve(summary, faults=()))
    texts = [each.text for each in parts]
    if summary.faults:  # these are worse than a doubt about leaks, which they would bring forward
        texts.insert(sum(each.tone == "bad" for each in parts), _raised(summary))
    return joined(texts)


def has_memory_to_explain(summary: RunSummary) -> bool:
    grown = summary.unexplained_bytes or any(c.unexplained_bytes for c in summary.children)
    return bool(summary.leaks or summary.unused or grown)


def lesser_findings(summary: RunSummary) -> list[tuple[str, Sequence[Finding]]]:
    titled = {
        "No longer growing, but still held": summary.unused,
        "Still growing, but more steps are needed to tell": ()
        if summary.ending
        else summary.undecided,
        "No leak, but left to the cycle collector": summary.collected,
    }
    return [(title, found) for title, found in titled.items() if found]


def in_brief(title: str, found: Sequence[Finding]) -> str:
    """Put some lesser findings in one line."""
    first = found[0]
    where = "".join(f", made at {frame}" for frame in first.site[:1])
    more = f", and {len(found) - 1} more" * (len(found) > 1)
    return f"{title}: {phrases.subject(first)}{where}, held by {first.retained.holders[0]}{more}."


def remarks(summary: RunSummary) -> list[str]:
    """Return what the reader should know beside the verdict, in sentences."""
    found = []
    if summary.ending:
        if summary.ending == "crash" and summary.coverage is None:
            found.append("A kernel is a likely cause. `membrane run --check` can name its launch.")
    elif summary.seen is WorkSeen.NOTHING:
        found.append(
            "If a child process did the work, it was not watched: that needs membrane in its "
            "Python, the inherited environment, and none of -E, -I, -S and --no-children."
        )
    elif summary.seen is WorkSeen.TOO_LITTLE and not (summary.leaks or summary.coverage):
        found.append("No line was repeated often enough to show growth. Run more steps.")
    if summary.suppressed_leaks:
        found.append("Excused by allow patterns: {}, {}.".format(*extent(summary.suppressed_leaks)))
    grown = [("The process", summary.unexplained_bytes)]
    grown += [(child.name, child.unexplained_bytes) for child in summary.children]
    for name, size in sorted(grown, key=lambda each: -each[1])[:4]:
        if size:
            found.append(
                f"{name} grew by {format_size(size)} more than OpenCL objects explain. "
                "A host profiler, such as memray or tracemalloc, can say where."
            )
    if cut_off := [child.name for child in summary.children if not child.has_ended]:
        found.append(
            f"Killed or still running, so judged only in part: {phrases.processes(cut_off)}."
        )
    found += map(_rebuilt, summary.rebuilds[:4])
    if len(summary.rebuilds) > 4:
        found.append(f"The same goes for {counted(len(summary.rebuilds) - 4, 'more site')}.")
    return found


def _rebuilt(rebuild: Rebuild) -> str:
    where = "".join(f" at {frame}{phrases.inside(frame)}" for frame in rebuild.site[:1])
    how = f"A program was built {rebuild.count:,} times from the same source"
    if rebuild.count == 1:
        how = "A program was built once more from the same source"
    elif rebuild.sources > 1:
        how = f"Programs were built {rebuild.count:,} times from the same {rebuild.sources} sources"
    where += f", for the kernel {rebuild.kernel!r}" * bool(rebuild.kernel)
    where += " and others" * bool(rebuild.kernel and rebuild.sources > 1)
    return f"{how}{where}, which took {rebuild.seconds:.2f} s. Build once, and keep the result."


def children(summary: RunSummary) -> str:
    most = format_size(max(child.peak_bytes for child in summary.children))
    count = len(summary.children)
    return f"{count} child process{'es' * (count > 1)} used OpenCL, with a peak of up to {most}."


def totals(stats: Stats) -> str:
    parts = [f"{format_size(now)} {name}" for name, now, _ in stats._totals() if now]
    return ", ".join(parts) or "no memory held"
