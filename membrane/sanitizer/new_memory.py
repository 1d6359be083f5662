"""Show new memory to the rules, so that they can fill it before the program uses it."""

from __future__ import annotations

import pyopencl as cl

from ..boundary.callers import dtype_of_new_array
from ..boundary.driver import typed
from ..boundary.objects.memory import Memory
from ..boundary.objects.svm import SVMPointer
from ..registry import records
from ..registry.allocations import Allocation
from ..registry.frames import ignoring
from ..registry.listeners import Command
from ..registry.records import IMAGE, ContextTotal, Record
from . import contents, probes
from .pending import PendingWork
from .reporting import Gap
from .rule import Stage
from .shadow import EMPTY, Accesses, ObservedAccess, ShadowMemory, Unprepared, open_readers


class NewMemory:
    def __init__(self, shadows: ShadowMemory, pending: PendingWork, stages: list[Stage]) -> None:
        self._shadows, self._pending, self._stages = shadows, pending, stages

    def prepare(self, memory: Memory, context_total: ContextTotal, host: object) -> None:
        """This needs no lock, since nothing else knows that memory."""
        record = memory._mb_record
        if record.allocation is None or not record.size:
            return
        access = self._shadows.observe_whole(memory, record.allocation)
        access.host, shadow = host, access.shadow
        if not access.flags & cl.mem_flags.USE_HOST_PTR:
            shadow.declared = dtype_of_new_array()
            if self._pending.may_write(record.allocation) or self._pending.may_fill_device():
                shadow.gap = Gap.NO_POISON if host is None else None
            else:
                with ignoring(cl.Error):
                    _open_first_reader(access, context_total)
        if shadow.unprepared is None:
            self._tell_allocated(access)
        if record.kind is not IMAGE and not (access.is_on_host and host is None):
            content = EMPTY if host is None else contents.of_host(host, record.site or ())
            contents.put(self._shadows.of(record.allocation), access.span, content)

    def _tell_allocated(self, access: ObservedAccess) -> None:
        with ignoring(cl.Error):  # if there is no room for it, the program's own use will say so
            try:
                for stage in self._stages:
                    stage.allocated(access)
            finally:
                if access.reader is not None:
                    access.reader.finish()
            return
        self._shadows.renew(access.allocation).gap = Gap.NO_POISON  # the fills cannot be trusted

    def prepare_late(self, command: Command, accesses: Accesses) -> None:
        """Fill new memory on the device of its first command."""
        for access in accesses:
            unprepared, access.shadow.unprepared = access.shadow.unprepared, None
            if unprepared is None or access.operand is None:
                continue
            is_exposed = any(record.exposed for record in unprepared.routes)
            if is_exposed or self._pending.has_shared_queue() or self._pending.may_fill_device():
                access.shadow.gap = Gap.NO_POISON
                continue
            whole = self._shadows.observe_whole(access.operand, access.allocation)
            whole.flags = unprepared.flags
            with ignoring(cl.Error):
                open_readers([whole], command.timeline)
            self._tell_allocated(whole)

    def note_route(self, allocation: Allocation | None, record: Record) -> None:
        """Note an object that leads to some memory. It needs no lock."""
        shadow = allocation and self._shadows.get(allocation)
        if shadow and (unprepared := shadow.unprepared) and record not in unprepared.routes:
            unprepared.routes.append(record)


def _open_first_reader(access: ObservedAccess, context_total: ContextTotal) -> None:
    """Give new memory a reader, or else leave it to be prepared for its first command."""
    memory, record = typed(access.operand, Memory), typed(access.record, Record)
    queue = probes.only_queue(context_total, memory)
    if queue is None and isinstance(memory, SVMPointer):  # the host may write it before any command
        queues = records.wrappers([records.QUEUE])
        own = [each for each in queues if each._mb_context_total is context_total]
        queue = probes.queue_beside(own[-1]) if own else None
        access.shadow.gap = None if queue else Gap.NO_POISON
    elif queue is None:
        access.shadow.unprepared = Unprepared(access.flags, [record])
    access.reader = probes.reader_for(memory, access.flags, queue) if queue else None
