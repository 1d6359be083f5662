"""Nothing that one of the user's kernels writes ever reaches the host, as without a download.

A kernel's results are taken to be used as soon as any one of them may be. So scratch memory gets no
note, and neither does a launch that only warms a kernel up. This can be judged only when the
process ends, since a test or a block may leave a result for later code.
"""

from __future__ import annotations

import zlib
from collections.abc import Hashable

from ...boundary.driver import typed
from ...boundary.objects.arguments import KernelBase
from ...boundary.objects.svm import SVMPointer
from ...findings.finding import Finding
from ...registry.frames import USER
from ...registry.listeners import Command
from ...registry.records import Record
from ...registry.state import StateKey
from .. import reporting
from ..command_order import CommandOrder
from ..reporting import Gap
from ..rule import Findings, Rule, at, is_hidden_from_c, made
from ..shadow import Accesses, ObservedAccess

_MOST_KERNELS = 4096
_MOST_CHECKSUMS = 16  # for one kernel
_REMEDY = (
    "Look for a download that is missing, or for two buffers that should swap their roles. "
    "All is well if the kernel is only being timed."
)

_Checksum = tuple[range, int]  # of a span, as it was when a kernel was first given it


class _KernelUse:
    """All the launches of one kernel, from whichever line."""

    def __init__(self, is_used: bool) -> None:
        self.is_used = is_used  # or it may be, by code that cannot be seen
        self.readers: set[_KernelUse] = set()  # the others that were given memory after it
        self.latest: Command | None = None  # the last launch that was seen to write something
        self.result = ""  # the argument that this has written
        self.record: Record | None = None  # of that argument
        self.outputs: list[Record] = []  # of the last launch
        self.checksums = 0

    def with_later_readers(self) -> set[_KernelUse]:
        found, unvisited = {self}, [self]
        while unvisited:
            new = unvisited.pop().readers - found
            found |= new
            unvisited += new
        return found

    def note_exposure(self) -> None:
        """C code may read memory whose address the program has taken, even after the launch."""
        self.is_used |= any(each.exposed for each in self.outputs)


class UnreadResult(Rule):
    name = "unread-result"

    def __init__(self, order: CommandOrder) -> None:
        super().__init__(order)
        self._kernels: dict[Hashable, _KernelUse] = {}
        self._of_wrapper = StateKey[_KernelUse]()  # on a kernel
        # On a shadow: the kernels that may have written it. A pointer that lacks `const` may be
        # only an input, which its checksum shows when the host reads it.
        self._writers = StateKey[dict[_KernelUse, _Checksum | None]]()
        self._unchanged = StateKey[set[_KernelUse]]()  # on an access: those that left it alone

    def _kernel_of(self, command: Command) -> _KernelUse:
        state = typed(command.operands[0], KernelBase)._mb_state
        if (kernel := self._of_wrapper.get(state)) is not None:
            return kernel
        inputs = state.build_inputs
        if inputs is None or inputs.builder != USER or b"printf" in inputs.encoded():
            return self._of_wrapper.set(state, _KernelUse(is_used=True))
        key = command.name, hash(inputs.source)
        if key not in self._kernels and len(self._kernels) >= _MOST_KERNELS:
            reporting.count(0, Gap.BOUND)
            return self._of_wrapper.set(state, _KernelUse(is_used=True))
        return self._of_wrapper.set(state, self._kernels.setdefault(key, _KernelUse(is_used=False)))

    def _writers_of(self, access: ObservedAccess) -> dict[_KernelUse, _Checksum | None]:
        return self._writers.get(access.shadow) or self._writers.set(access.shadow, {})

    def before(self, command: Command, accesses: Accesses) -> None:
        if command.kind != "launch":
            for access in accesses:
                if access.reads and (writers := self._writers.get(access.shadow)):
                    self._unchanged.set(access, _not_written_by(writers, access))
            return
        kernel = self._kernel_of(command)
        for access in accesses:
            if kernel.is_used or kernel.checksums >= _MOST_CHECKSUMS:
                return
            if not (
                access.is_const or access.shadow.is_blank or kernel in self._writers_of(access)
            ):
                kernel.checksums += 1
                self._writers_of(access)[kernel] = _checksum(access, access.span)

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        reader = self._kernel_of(command) if command.kind == "launch" else None
        for access in accesses:
            if access.reads and (writers := self._writers.get(access.shadow)):
                for writer in writers.copy().keys() - (self._unchanged.get(access) or set()):
                    if reader is None or reader.is_used:
                        writer.is_used = True
                    elif reader is not writer:
                        writer.readers.add(reader)
                    if writer.is_used:
                        writers.pop(writer, None)
        if reader is not None and not reader.is_used:
            self._note_launch(reader, command, accesses)
        return ()

    def _note_launch(self, kernel: _KernelUse, command: Command, accesses: Accesses) -> None:
        outputs = [each for each in accesses if each.change or not each.is_const]
        kernel.note_exposure()
        kernel.outputs = [each.record for each in outputs if each.record]
        kernel.is_used |= not is_hidden_from_c(command) or any(map(_is_open_to_host, outputs))
        for access in outputs:
            if access.change is None and not access.is_first_write:
                self._writers_of(access).setdefault(kernel, None)
            else:
                self._writers_of(access)[kernel] = None
                kernel.latest, kernel.result, kernel.record = command, str(access), access.record

    def exited(self) -> Findings:
        kernels, self._kernels = self._kernels, {}
        for kernel in kernels.values():
            kernel.note_exposure()
        for kernel in kernels.values():
            # Of kernels that feed each other, the last is the one whose result is missed.
            chain = kernel.with_later_readers()
            launches = [each.latest for each in chain if each.latest and not each.is_used]
            if len(launches) == len(chain) and kernel.latest:
                if kernel.latest.serial == max(each.serial for each in launches):
                    yield self._note(kernel, kernel.latest)

    def _note(self, kernel: _KernelUse, launch: Command) -> Finding:
        message = f"{launch} wrote to {kernel.result}, and the host never read any of its results"
        return self.finding(False, message, at(launch), [made(kernel.record)], _REMEDY, launch.name)


def _is_open_to_host(access: ObservedAccess) -> bool:
    """Tell whether its memory can be read without a command that names it."""
    is_shared = access.is_on_host or isinstance(access.operand, SVMPointer)
    return is_shared or bool(access.shadow.maps) or access.record is None


def _checksum(access: ObservedAccess, span: range) -> _Checksum | None:
    reader, value = access.reader, 0
    if reader is None or span.start < reader.span.start or span.stop > reader.span.stop:
        return None
    for piece in reader.pieces([span]):
        value = zlib.crc32(piece.data, value)
    return span, value


def _not_written_by(
    writers: dict[_KernelUse, _Checksum | None], access: ObservedAccess
) -> set[_KernelUse]:
    """Return those since whose first launch the memory has stayed the same."""
    known = {kernel: old for kernel, old in writers.copy().items() if old and not kernel.is_used}
    now = {_checksum(access, span) for span in {span for span, _ in known.values()}}
    return {kernel for kernel, old in known.items() if old in now}
