"""Memory was written that is read-only, or that is mapped."""

from __future__ import annotations

import pyopencl as cl

from ...registry.listeners import Command
from ..extents import overlap
from ..rule import Findings, Rule, at, made
from ..shadow import Accesses, ObservedAccess

_READ_ONLY = int(cl.mem_flags.READ_ONLY)
_UNMAP = "Unmap it first, with array.base.release() or by leaving the map's with block."


class ForbiddenAccess(Rule):
    name = "access"

    def before(self, command: Command, accesses: Accesses) -> None:
        for access in accesses:
            if access.shadow.maps or access.flags & _READ_ONLY:
                access.wants_comparison = True

    def after(self, command: Command, accesses: Accesses) -> Findings:
        for access in accesses:
            if access.change is not None and access.flags & _READ_ONLY:
                message = f"{command} changed {access}, which was made READ_ONLY"
                remedy = "Make it READ_WRITE. Other drivers may lose the write, or fail."
                yield self.finding(
                    True, message, at(command), [made(access.record)], remedy, *access.subject
                )
            if access.shadow.maps and command.kind not in ("map", "unmap"):
                yield from self._check_maps(command, access)

    def _check_maps(self, command: Command, access: ObservedAccess) -> Findings:
        # A buffer on a mapped array shares the mapped buffer's allocation, but is another buffer.
        if not access.is_on_host and access.flags & cl.mem_flags.USE_HOST_PTR:
            return
        for mapped in access.shadow.maps.copy().values():
            if not self.order.is_before(mapped.command, command):
                continue
            is_given = access.index is not None and overlap(access.extent, mapped.extent)
            if access.written and overlap(access.written, mapped.extent):
                is_proved, remedy = True, _UNMAP
                message = f"{command} wrote {access}, while the range was mapped"
            elif is_given and mapped.writes:
                is_proved = False
                remedy = f"{_UNMAP} Until then the device need not see what the host wrote."
                message = (
                    f"{command} was given {access}, while a range of it was mapped for writing"
                )
            else:
                continue
            others = at(mapped.command), made(access.record)
            yield self.finding(is_proved, message, at(command), others, remedy, *access.subject)
