"""Two commands that nothing orders touch the same bytes, and one of them writes."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator

from ..extents import Extent, Overlap, overlap
from ..findings import Finding, command, made
from ..operations import Deed, Effect, Touch, Use

_MOST_TOUCHES = 256  # of one allocation in one lane, that the host has not passed
_MASKS = 16 << 20  # bytes, or four times the largest
_READS = Effect.READ, Effect.GIVEN
_VERBS = {
    Effect.WROTE: "writes",
    Effect.READ: "reads",
    Effect.GIVEN: "reads",
    Effect.SUSPECT: "probably writes",
}


def touch_of(deed: Deed, use: Use, is_suspect: bool) -> Touch | None:
    """`is_suspect` says that the kernel has changed this parameter in other launches."""
    if use.change is not None:
        return Touch(
            deed,
            Effect.WROTE,
            use.change.extent,
            use.span if use.change.is_whole and use.is_compared else range(0),
        )
    if use.index is not None:
        is_suspect = is_suspect and use.writes and not use.is_compared
        return Touch(deed, Effect.SUSPECT if is_suspect else Effect.GIVEN, use.extent, range(0))
    if use.is_exact and use.writes:
        return Touch(deed, Effect.WROTE, use.extent, use.span if use.extent.is_solid else range(0))
    return Touch(deed, Effect.READ, use.extent, range(0)) if use.is_exact and use.reads else None


class Races:
    def __init__(self) -> None:
        self._masked: deque[Extent] = deque()
        self._bytes = self._largest = 0

    def check(self, touches: list[tuple[Use, Touch]]) -> Iterator[Finding]:
        """Judge the touches of one command, which has its place in the order, and remember them."""
        for use, touch in touches:
            history = use.shadow.touches
            is_alone = len(history) == (touch.deed.step.lane in history)
            if not is_alone and (conflicts := list(_conflicts(use, touch))):
                yield _finding(use, touch, *max(conflicts, key=lambda each: each[0]))
        for use, touch in touches:
            _remember(use, touch)
            if touch.extent.mask:
                self._keep_within_bounds(touch.extent)

    def _keep_within_bounds(self, extent: Extent) -> None:
        self._masked.append(extent)
        self._bytes += _cost(extent)
        self._largest = max(self._largest, len(extent.mask))
        while self._bytes > max(_MASKS, 4 * self._largest):
            oldest = self._masked.popleft()
            self._bytes -= _cost(oldest)
            oldest.blur()


def _cost(extent: Extent) -> int:
    return len(extent.mask) + 1024


def _conflicts(use: Use, touch: Touch) -> Iterator[tuple[bool, Touch, Overlap]]:
    """Yield whether it is proved, the other touch, and the bytes; the latest first."""
    step, history = touch.deed.step, use.shadow.touches
    for lane, earlier in list(history.items()):
        if earlier[-1].deed.step.is_passed:
            del history[lane]
            continue
        for other in reversed(earlier):
            if other.deed.step.is_before(step):
                break
            # One that went unwatched may be judged later than those that follow it.
            if (touch.effect in _READS and other.effect in _READS) or step.is_before(
                other.deed.step
            ):
                continue
            if met := overlap(touch.extent, other.extent):
                is_proved = met.is_proved and (_proves(touch, other) or _proves(other, touch))
                yield is_proved and touch.deed.is_certain and other.deed.is_certain, other, met


def _proves(write: Touch, other: Touch) -> bool:
    """Which bytes a kernel reads is unknown, but it reads some of those that it is given."""
    if write.effect is not Effect.WROTE:
        return False
    return other.effect in (Effect.WROTE, Effect.READ) or (
        write.whole.start <= other.extent.start and other.extent.stop <= write.whole.stop
    )


def _remember(use: Use, touch: Touch) -> None:
    lane = touch.deed.step.lane
    assert lane is not None
    earlier = use.shadow.touches.setdefault(lane, [])
    while earlier and (earlier[0].deed.step.is_passed or len(earlier) >= _MOST_TOUCHES):
        del earlier[0]
    # Whatever would conflict with the same touch from earlier conflicts with this one too.
    for at in range(len(earlier))[:-4:-1] if touch.extent.is_solid else ():
        if earlier[at].effect is touch.effect and earlier[at].extent.spans == touch.extent.spans:
            del earlier[at]
            break
    earlier.append(touch)


def _finding(use: Use, touch: Touch, is_proved: bool, other: Touch, met: Overlap) -> Finding:
    deed, first = touch.deed, other.deed
    start = 0 if use.record is None else use.record.offset
    low, high = met.span.start - start, met.span.stop - start - 1
    if touch.extent.mask or other.extent.mask:  # a number's other bytes may have stayed the same
        low, high = low & ~3, high | 3
    where = f"bytes {low:,} to {high:,}"
    text = (
        f"{deed} {_VERBS[touch.effect]} {where} of {use}, which {first} "
        f"{_VERBS[other.effect]}, and nothing orders the two"
    )
    earlier, later = command(first), command(deed)
    remedy = f"Keep the event of {earlier.role}, and pass wait_for=[event] to {later.role}."
    if not (deed.is_certain and first.is_certain):
        remedy += " All is well if C code, which has the queue's address, orders them."
    elif not is_proved:
        remedy += " All is well if they use different elements."
    return Finding(
        "race", is_proved, text, deed, [earlier._replace(deed=first), *made(use)], remedy
    )
