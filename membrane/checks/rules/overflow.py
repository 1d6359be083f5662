"""A kernel wrote past the size that was asked for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
import pyopencl as cl

from ...boundary import guards
from ...registry.allocations import Allocation
from ..findings import Finding, command, made
from ..operations import Deed, Shadow, Use, asked_size
from ..probes import Bytes, Window, read_all

_WATCHED = guards.SMALLEST  # bytes of a guard; the rest only takes the blow
_numbers = count(1)


def _word() -> bytes:
    """Return a small, ordinary number as a float and as a double, and another each time.

    Arithmetic would leave a NaN as it is, and a copy that runs over would not change a like guard.
    """
    return (0x1E310101 | next(_numbers) * 0x9E3779B1 >> 8 & 0xFFFFF).to_bytes(4, "little")


def arm(allocation: Allocation, shadow: Shadow, window: Window, is_new: bool = False) -> None:
    """Begin to fill the guard. While a lease is new, the rest of its block is a part of that."""
    start = asked_size(allocation) if is_new else allocation.size
    guard = shadow.guard = range(start, allocation.size + allocation.guard)[:_WATCHED]
    if guard:
        word = _word()
        window.paint(guard, word)
        shadow.guard_bytes = (word * (len(guard) // 4 + 2))[start % 4 :][: len(guard)]


def _sees_guard(use: Use) -> bool:
    window = use.window
    if window is None or window.flags & cl.mem_flags.USE_HOST_PTR:
        return False
    return len(window.span) == use.allocation.size


def disarm(shadow: Shadow) -> None:
    """Forget what the guard holds. The next launch fills it again."""
    shadow.guard, shadow.guard_bytes = range(0), b""


def note_copy(use: Use) -> None:
    """A copy may use the whole of a pooled block, whose size is what the program is told."""
    if use.writes and use.is_exact and use.extent.stop > use.shadow.guard.start:
        disarm(use.shadow)


class Zones:
    """The bytes behind each argument of a launch, with what they held before it."""

    def __init__(self, uses: Sequence[Use]) -> None:
        self._zones: list[tuple[Use, Window, range, bytes]] = []
        last: dict[Shadow, Use] = {}  # of the arguments in each allocation
        for use in uses:
            if use.writes and last.setdefault(use.shadow, use).span.stop < use.span.stop:
                last[use.shadow] = use
        for shadow, use in last.items():
            if use.window is None or not _sees_guard(use):
                continue
            is_exposed = use.record is not None and use.record.exposed  # C sees the whole size
            if is_exposed or not shadow.guard:
                arm(use.allocation, shadow, use.window)
                use.window.finish()
            if shadow.guard:
                self._zones.append((use, use.window, shadow.guard, shadow.guard_bytes))
        for use in uses:
            is_part = use.record is not None and use.record.size < use.allocation.size
            if (
                is_part
                and use.window is not None
                and (zone := _rest_of_parent(use, use.window, uses))
            ):
                self._zones.append((use, use.window, zone, use.window.read(zone).tobytes()))

    @property
    def parts(self) -> list[tuple[Window, range]]:
        return [(window, zone) for _, window, zone, _ in self._zones]

    def check(self, launches: Sequence[Deed], now: Sequence[Bytes]) -> Iterator[Finding]:
        """`now` is what `parts` hold after the launches: one, unless they went unwatched."""
        for (use, window, zone, before), after in zip(self._zones, now, strict=False):
            if after.tobytes() == before:
                continue
            yield _finding(launches, use, after != np.frombuffer(before, np.uint8))
            if zone == use.shadow.guard:
                arm(use.allocation, use.shadow, window)
                window.finish()


def check_late(use: Use, launches: Sequence[Deed]) -> list[Finding] | None:
    """Look at the guard after launches that went unwatched. Return None if it cannot be seen."""
    if not (use.shadow.guard and _sees_guard(use)) or use.record is None or use.record.exposed:
        return None
    zones = Zones([use])
    return list(zones.check(launches, read_all(zones.parts)))


def _rest_of_parent(use: Use, window: Window, uses: Sequence[Use]) -> range:
    """Return what follows a sub-buffer, as far as the kernel and the host have no right to it."""
    record = use.record
    if record is None or record.title != "Buffer" or not use.writes:
        return range(0)
    start = record.offset + record.size
    stop = min(start + _WATCHED, window.span.stop, asked_size(use.allocation))
    if start < stop:
        taken = [each.extent for each in use.shadow.maps.values()]
        for other in uses:
            if (
                other.shadow is use.shadow
                and other.record is not None
                and other.record is not record
            ):
                if other.record.offset + other.record.size > start:
                    stop = min(stop, other.record.offset)
        stop = min([stop, *(extent.start for extent in taken if extent.stop > start)])
    return range(start, stop)


def _finding(launches: Sequence[Deed], use: Use, differs: np.typing.NDArray[np.bool_]) -> Finding:
    number = use.parameter and use.parameter.number
    element = 4 if number is None else number.itemsize
    reach = -(-(int(np.flatnonzero(differs)[-1]) + 1) // element) * element
    amount = f"at least {len(differs):,}" if reach >= len(differs) else f"{reach:,}"
    who = " or ".join(dict.fromkeys(map(str, launches)))
    others = [command(each)._replace(role=f"or {each}") for each in launches[1:]]
    return Finding(
        "overflow",
        True,
        f"{who} wrote {amount} bytes past the end of {use}",
        launches[0],
        [*others, *made(use)],
        "Make the memory larger, or let the work-items past its end return at once.",
    )
