"""Make a finding of the races that Oclgrind has logged."""

from __future__ import annotations

import re
from enum import IntEnum
from functools import cache

from ..capture import Capture
from ..oclgrind import Complaint, Instruction
from ..skips import Skip
from . import atomics, order
from .evidence import Evidence, position_of

RACE = re.compile(r"(Read|Write)-write data race at (\w+) memory address (0x\w+)")
_ATOMIC = re.compile(r"call .*atom(?:ic)?_(cmpxchg|xchg|add|sub|inc|dec|min|max|and|x?or)")
_LONGEST_LOOP = 12  # lines


class _Weight(IntEnum):
    NONE, DELIBERATE, MISTAKE = range(3)


def _weight(evidence: Evidence, instructions: tuple[Instruction, ...]) -> _Weight:
    """Judge a race. A plain load may race with an atomic on purpose, if its value is a guess."""
    load = next((each for each in instructions if "= load " in each.text), None)
    calls = [(each, name) for each in instructions for name in _ATOMIC.findall(each.text)]
    if load is None or not calls:
        return _Weight.MISTAKE
    atomic, function = calls[0]
    if function == "cmpxchg":
        return _Weight.NONE if _is_in_loop(evidence, load, atomic) else _Weight.DELIBERATE
    is_later = load.file == atomic.file and load.line > atomic.line
    is_count = function in ("add", "sub", "inc", "dec") and "volatile" not in load.text
    return _Weight.MISTAKE if is_count and is_later else _Weight.DELIBERATE


def _is_in_loop(evidence: Evidence, load: Instruction, atomic: Instruction) -> bool:
    """Tell whether a load begins the loop around an atomic_cmpxchg, or stands in its body."""
    if load.file != atomic.file or abs(load.line - atomic.line) > _LONGEST_LOOP:
        return False
    between = (position_of(atomic._replace(line=at)) for at in range(atomic.line, load.line))
    text = "\n".join(evidence.capture.source.line(*each).strip() for each in between if each)
    return not re.search(r"}|\bwhile\b.*;$", text, re.MULTILINE)


def report(evidence: Evidence) -> None:
    trial = evidence.trial
    shown = [each for each in trial.findings if each.rule == order.RULE]  # by the device
    weight_of = cache(lambda instructions: _weight(evidence, instructions))
    found = [
        (at < len(evidence.proved), weight, match, each, log)
        for at, (each, log) in enumerate([*evidence.proved, *evidence.doubtful])
        if (match := RACE.match(each.title)) and (weight := weight_of(tuple(each.instructions)))
    ]
    if not found:
        return
    is_proved, weight, match, complaint, log = max(
        found, key=lambda each: (*each[:2], _is_between_groups(each[3]))
    )
    if not (is_proved or shown):
        trial.skip(Skip.OCLGRIND_START)
        return
    place, argument = log.place(match[2], match[3]), None
    where = "local memory" if match[2] == "local" else "global memory"
    if place is not None:
        argument = trial.capture.argument_for(place[0])
        where = f"{argument}, at byte {place[1] - argument.offset:,}"
    items = " and ".join(f"({item})" for item, _ in complaint.items) or "of one launch"
    what = "both write" if match[1] == "Write" else "write and read"
    message = f"has a race in {where}: the work-items {items} {what} it, in no fixed order"
    remedy = _remedy(trial.capture, complaint, match[2])
    if weight is _Weight.DELIBERATE:
        is_proved, remedy = False, f"{remedy} All is well if an old value will do for the read."
    elif atomics.may_order_work_items(trial):  # Oclgrind does not know that atomics make a lock
        is_proved, remedy = False, f"{remedy} All is well if atomics order the two."
    roles = ["the read" if " load " in i.text else "the write" for i in complaint.instructions]
    is_proved = is_proved or any(each.is_error for each in shown)
    trial.findings[:] = [each for each in trial.findings if each.rule != order.RULE]
    trial.skips[:] = [each for each in trial.skips if each.reason is not Skip.ATOMICS]
    lines = evidence.lines(complaint, *roles)
    evidence.report(order.RULE, message, remedy, lines, argument, is_proved)


def _is_between_groups(complaint: Complaint) -> bool:
    """A race between groups is shown before others, since a barrier would not mend it."""
    return len({group for _, group in complaint.items}) > 1


def _remedy(capture: Capture, complaint: Complaint, space: str) -> str:
    sizes, first_ids = capture.global_size, {item.split(",")[0] for item, _ in complaint.items}
    is_one_store = len(set(complaint.instructions)) == 1
    if is_one_store:
        remedy = "Give each work-item an element of its own, or use an atomic function."
    else:
        remedy = "Write to other memory than is read, or use an atomic function or a second launch."
    if space != "local" and len(first_ids) == 1 and len(sizes) > 1:
        return f"{remedy} If the kernel has one index, its grid {sizes} has too many dimensions."
    if _is_between_groups(complaint):
        return f"{remedy} The two are in different work-groups, which no barrier can order."
    if is_one_store and space != "local":
        return remedy
    if space == "local":
        fence = "Put barrier(CLK_LOCAL_MEM_FENCE) between the two, or use an atomic function."
        return f"{remedy} In a loop, put a barrier between the rounds." if is_one_store else fence
    if capture.local_size is None:
        return f"{remedy} A barrier orders one work-group only, and here the driver chooses those."
    return f"{remedy} Within one work-group, as here, barrier(CLK_GLOBAL_MEM_FENCE) would do too."
