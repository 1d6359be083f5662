"""Advice on how to save time, from the rows of a profile. Each rule gives one finding at most."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from attrs import evolve

from ..findings.finding import Finding, FindingKind, Location, Severity
from ..registry.backlog import BUILD, NEW_KERNEL, NEW_MEMORY
from ..registry.formatting import counted, format_size, format_time
from .rows import ProfileRow, grouped, sum_of

_LEAST_SHARE = 0.05  # of the run, for advice; a line with a fifth of that is named
_LEAST_SECONDS = 0.02
_LEAST_IDLE_SECONDS = 0.25
_MOST_LINES = 5
_MANY = 100  # commands from one line
_SEVERAL = 3  # repeats
_SMALL_BYTES = 64 << 10
_SMALL_SECONDS = 100e-6


def _cost_of_small_transfers(row: ProfileRow) -> float:
    if row.kind not in ("upload", "download", "copy", "map", NEW_MEMORY):
        return 0
    return row.cost if row.count >= _MANY and row.bytes <= row.count * _SMALL_BYTES else 0


def _cost_of_small_launches(row: ProfileRow) -> float:
    if row.kind != "launch" or row.timed < _MANY:
        return 0
    is_small = row.device_seconds < min(row.timed * _SMALL_SECONDS, row.cost / 2)
    return row.cost if is_small else 0


def _cost_of_repeats(*kinds: str) -> Callable[[ProfileRow], float]:
    return lambda row: row.repeat_seconds if row.kind in kinds and row.repeats >= _SEVERAL else 0


def _transfers(row: ProfileRow) -> str:
    kind = "upload" if row.kind == NEW_MEMORY else row.kind
    return f"{counted(row.count, kind)} of {format_size(row.bytes // row.count)}"


def _repeated_uploads(row: ProfileRow) -> str:
    return f"{counted(row.repeats, 'upload')} of {format_size(row.repeat_bytes // row.repeats)}"


def _launches(row: ProfileRow) -> str:
    each = format_time(row.device_seconds / row.timed)
    return f"{counted(row.count, 'launch')} of {each} on the device"


class _AdviceRule(NamedTuple):
    rule: str
    cost: Callable[[ProfileRow], float]  # 0 if the rule does not apply
    subject: Callable[[ProfileRow], str]
    message: str
    remedy: str


_TABLE = (
    _AdviceRule(
        "small-transfers",
        _cost_of_small_transfers,
        _transfers,
        "{subject} took {time}{share}",
        "Each transfer has a fixed cost. Move the data in one piece, or keep it on the device.",
    ),
    _AdviceRule(
        "small-launches",
        _cost_of_small_launches,
        _launches,
        "{subject} took {time}{share}",
        "Each launch has a fixed cost. Give one more work, or fuse several into one kernel.",
    ),
    _AdviceRule(
        "repeated-upload",
        _cost_of_repeats("upload", NEW_MEMORY),
        _repeated_uploads,
        "{subject} took {time}{share}; in each that was sampled, the device had those bytes",
        "Upload them once, or only when they have changed, and keep the buffer.",
    ),
    _AdviceRule(
        "repeated-build",
        _cost_of_repeats(BUILD),
        lambda row: counted(row.repeats, "build"),
        "{subject} took {time}{share}; each repeated an earlier source, with other numbers at most",
        "Build once and keep the program. Pass the numbers that change as arguments.",
    ),
    _AdviceRule(
        "repeated-kernel",
        _cost_of_repeats(NEW_KERNEL),
        lambda row: f"{counted(row.repeats, 'more request')} for a program's kernel",
        "{subject} would take {time} in plain pyopencl; membrane hides much of that",
        "Each `program.name` makes a new kernel. Ask for it once, and keep it.",
    ),
)


def _share(seconds: float, whole: float, of_what: str = "the run") -> str:
    """Threads that work side by side can spend more than the whole."""
    return f", {seconds / whole:.0%} of {of_what}" if seconds <= whole else ""


def _finding(rule: str, message: str, places: list[Location], remedy: str, cost: float) -> Finding:
    words = message, tuple(places[:_MOST_LINES]), remedy
    return Finding(rule, Severity.NOTE, *words, kind=FindingKind.ADVICE, seconds=cost)


def _apply(
    advice: _AdviceRule, rows: Sequence[ProfileRow], whole: float, of_what: str
) -> Finding | None:
    """Array code spreads its time over many lines, so those that the rule applies to add up."""
    found = [row for row in rows if advice.cost(row)]
    costs: dict[object, float] = {}
    for row in found:
        costs[row.site, row.kind] = costs.get((row.site, row.kind), 0) + advice.cost(row)
    seconds = sum(costs.values())
    # A first build can take seconds, and is then cached. That must not decide on any advice.
    first_builds = sum(row.host_seconds - row.repeat_seconds for row in rows if row.kind == BUILD)
    if seconds < (least := max(_LEAST_SHARE * (whole - first_builds), _LEAST_SECONDS)):
        return None
    lines = grouped(found, lambda row: (row.site, row.kind))
    ranked = sorted(lines, key=lambda key: -costs[key])
    places: list[Location] = []
    for key in ranked:
        if not places or costs[key] >= least / 5:
            part = f"{advice.subject(lines[key])}, {format_time(costs[key])},"
            places.append(Location(part if len(lines) > 1 else "the call", lines[key].site))
    total = sum_of(found)
    is_mixed = len({row.kind for row in found}) > 1
    subject = advice.subject(evolve(total, kind="transfer") if is_mixed else total)
    subject += f" from {len(lines)} lines" if len(lines) > 1 else ""
    message = advice.message.format(
        subject=subject, time=format_time(seconds), share=_share(seconds, whole, of_what)
    )
    return _finding(advice.rule, message, places, advice.remedy, seconds)


def _idle_device(rows: Sequence[ProfileRow], seconds: float, busy: float) -> Finding | None:
    lines = sorted(grouped(rows, lambda row: row.site).values(), key=lambda row: -row.idle_seconds)
    idle = min(sum(row.idle_seconds for row in lines), seconds - busy)
    if idle < max(seconds / 2, _LEAST_IDLE_SECONDS):
        return None
    places = [
        Location(f"for {format_time(min(row.idle_seconds, idle))} after the call", row.site)
        for row in lines
        if row is lines[0] or row.idle_seconds >= _LEAST_SHARE * seconds
    ]
    message = f"the device had no work for {format_time(idle)}{_share(idle, seconds)}"
    remedy = (
        "A Python profiler, such as py-spy or cProfile, can say what the host did meanwhile. "
        "Make that faster, or enqueue the next work before it."
    )
    return _finding("idle-device", message, places, remedy, idle)


def advise(
    rows: Sequence[ProfileRow], seconds: float, process_seconds: float, busy: float | None
) -> tuple[Finding, ...]:
    """Return the costliest first. `busy` is None if the device may have done more than is known."""
    whole = max(seconds, process_seconds)
    of_what = "the time of all processes" if whole > 1.01 * seconds else "the run"
    found = [_apply(advice, rows, whole, of_what) for advice in _TABLE]
    found.append(None if busy is None else _idle_device(rows, seconds, busy))
    return tuple(sorted(filter(None, found), key=lambda each: -each.seconds))
