"""Which of the program's memory has taint, and the finding when that reaches the host."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import pyopencl as cl
from attrs import evolve

from ..boundary.crossing import as_size
from ..findings.finding import Finding
from ..registry.listeners import Command
from ..registry.state import StateKey
from ..sanitizer import contents, reporting
from ..sanitizer.rule import at
from ..sanitizer.shadow import Accesses, ObservedAccess
from .capturing import Origin
from .saving import HeldLaunch, LaunchSaver
from .taint import Taint, UnwrittenUse
from .trial import Trial

_MOST_DOUBTS = 256
_READ = int(cl.map_flags.READ)


class TaintedMemory:
    """An allocation has one taint at most. A newer one replaces it, which may cost a finding."""

    def __init__(self, saver: LaunchSaver) -> None:
        self._saver = saver
        self._taints = StateKey[Taint | None]()  # on a shadow
        self._expected = StateKey[list[tuple[Origin, Taint | None]]]()  # on a launch
        self._launches = WeakKeyDictionary[UnwrittenUse, HeldLaunch | None]()  # to be saved
        self._is_in_use = False  # most programs never have any
        # The uses that get a note at the end, unless the host is seen to read what came of them.
        self._doubts: dict[Finding, UnwrittenUse] = {}

    def should_follow(self, accesses: Accesses) -> bool:
        """Tell whether to replay a launch, to see what it makes of some taint."""
        if not self._is_in_use:
            return False
        uses = {each.use for access in accesses if (each := self._taints.get(access.shadow))}
        size = sum(access.allocation.size for access in accesses)
        has_allowance = [use.spend(size) for use in uses]  # each has to be charged
        return any(has_allowance)

    def of(self, origins: Sequence[Origin]) -> dict[int, Taint]:
        found = {}
        for number, (shadow, span) in enumerate(origins):
            if (whole := self._taints.get(shadow)) and (part := whole.within([span])):
                found[number] = part.moved(-span.start)
        return found

    def expect(self, command: Command, origins: Sequence[Origin], trial: Trial) -> None:
        """Note the taints that a launch will leave, if it runs."""
        expected: list[tuple[Origin, Taint | None]] = []
        for number, origin in enumerate(origins):
            new = (trial.taints_after or {}).get(number)
            content = contents.pieces(origin.shadow, origin.span)[0][1]
            dtype = content.dtype if content and content.is_declared else origin.shadow.declared
            if new is not None and (new.use.is_of_own_arrays or getattr(dtype, "fields", None)):
                new = new.without_padding(0, dtype)  # to follow padding would only cost time
            has_gaps = trial.capture.segments[number].size != len(origin.span)  # as an image may
            if new is None or has_gaps:
                expected.append((origin, None))
                continue
            self._is_in_use = True
            if new.use not in self._launches:
                self._launches[new.use] = self._saver.keep(command)
            expected.append((origin, new.moved(origin.span.start)))
        self._expected.set(command, expected)

    def note_command(self, command: Command, accesses: Accesses) -> None:
        if not self._is_in_use:
            return
        if expected := self._expected.get(command):
            self._expected.set(command, [])  # or the command would keep these arrays alive
            for (shadow, span), new in expected:
                if new is not None and not new.use.is_noted:
                    self._note_use(new.use, any(_is_shared(each) for each in accesses))
                old = self._taints.get(shadow)
                self._taints.set(shadow, new or (old and old.without([span])))
            return
        copied = None
        for access in accesses:
            old = self._taints.get(access.shadow)
            if not access.writes:
                copied = old.within([access.span]) if old and access.extent.is_solid else None
                copied = copied and copied.moved(-access.span.start)
            elif access.index is None:
                copied = copied if command.kind == "copy" and access.extent.is_solid else None
                new = copied and copied.moved(access.span.start)
                self._taints.set(access.shadow, new or (old and old.without(access.spans)))
            elif old is not None and not access.is_const:
                self._taints.set(access.shadow, evolve(old, is_proved=False))

    def _note_use(self, use: UnwrittenUse, is_shared: bool) -> None:
        may_go_unseen = use.is_all_unwritten or use.is_cut or use.is_owed_note or is_shared
        if may_go_unseen and len(self._doubts) < _MOST_DOUBTS:
            use.is_noted, self._doubts[use.note] = True, use
        elif may_go_unseen:
            reporting.count(0, reporting.Gap.BOUND)

    def conclude(self) -> list[Finding]:
        doubts, self._doubts = self._doubts, {}
        for note, use in doubts.items():
            self._save(use, note)
        return list(doubts)

    def _save(self, use: UnwrittenUse, finding: Finding) -> None:
        if (held := self._launches.get(use)) is not None:
            self._saver.save(held, [finding], of_unwritten=finding)

    def _read_by(self, command: Command, access: ObservedAccess) -> Taint | None:
        found = self._taints.get(access.shadow)
        is_to_host = command.kind in ("download", "map") or command.accesses[-1].host is not None
        is_read = as_size(command.arguments.get("flags", _READ)) & _READ  # a map has flags
        if found is None or not (is_to_host and access.reads and is_read):
            return None
        use, found = found.use, found.within(access.spans)
        if found is not None:
            found = found.without_padding(access.span.start, contents.read_as(command))
            if found is None:
                self._doubts.pop(use.note, None)
        return evolve(found, is_proved=False) if found and _is_shared(access) else found

    def check_reads(self, command: Command, accesses: Accesses) -> Iterator[Finding]:
        for access in accesses:
            if self._is_in_use and (found := self._read_by(command, access)):
                finding = found.finding(sum(map(len, access.spans)), at(command))
                self._doubts.pop(found.use.note, None)
                self._save(found.use, finding)
                yield finding


def _is_shared(access: ObservedAccess) -> bool:
    """Tell whether the host, or C code, can read and write some memory without a command."""
    is_exposed = access.record is not None and access.record.exposed
    return access.is_fine_grained or access.is_on_host or is_exposed
