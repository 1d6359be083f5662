"""The rows of a profile's tables."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from attrs import evolve, field, fields, frozen

from ..findings.finding import Site
from ..registry.backlog import BUILD, NEW_KERNEL, NEW_MEMORY, WAIT

OF_HOST = WAIT, BUILD, NEW_KERNEL, NEW_MEMORY  # the kinds that are no command


@frozen
class ProfileRow:
    """The calls of one kind, and of one kernel, from one line and its callers."""

    kind: str
    name: str  # of the kernel, or of the function that waits
    site: Site
    blocks: bool  # the host waits in these calls
    count: int = 0
    bytes: int = 0
    device_seconds: float = 0.0
    host_seconds: float = 0.0  # in the driver
    # The rest is the evidence for advice.
    timed: int = field(default=0, repr=False)  # the commands for which the driver gave times
    cost: float = field(default=0.0, repr=False)  # the seconds by which they lengthened the run
    repeats: int = field(default=0, repr=False)  # the calls that did the work of an earlier one
    repeat_seconds: float = field(default=0.0, repr=False)
    repeat_bytes: int = field(default=0, repr=False)
    idle_seconds: float = field(default=0.0, repr=False)  # the device had no work after them

    @property
    def title(self) -> str:
        if self.kind == "launch":
            return f"kernel {self.name!r}"
        if self.kind == NEW_KERNEL:
            return f"making kernel {self.name!r}"
        if self.kind == NEW_MEMORY:
            return f"upload to a new {self.name}"
        if self.kind == WAIT:
            return f"waiting: {self.name}"
        return "building" if self.kind == BUILD else self.name or self.kind

    @property
    def key(self) -> tuple[str, str, Site, bool]:
        return self.kind, self.name, self.site, self.blocks


_FIGURES = [each.name for each in fields(ProfileRow)][4:]


def sum_of(rows: Sequence[ProfileRow]) -> ProfileRow:
    """The result has the kind, the name and the site of the first."""
    sums: dict[str, Any] = {name: sum(getattr(row, name) for row in rows) for name in _FIGURES}
    return evolve(rows[0], **sums)


def grouped(
    rows: Iterable[ProfileRow], key: Callable[[ProfileRow], Hashable]
) -> dict[Hashable, ProfileRow]:
    alike: dict[Hashable, list[ProfileRow]] = {}
    for row in rows:
        alike.setdefault(key(row), []).append(row)
    return {each: sum_of(found) for each, found in alike.items()}
