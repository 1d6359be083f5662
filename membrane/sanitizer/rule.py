"""The interface of a stage and of a rule, and the means to say what a rule has found."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import ClassVar

import pyopencl as cl
from attrs import evolve

from ..boundary.build_inputs import BuildInputs
from ..boundary.driver import typed
from ..boundary.parameters import Parameters
from ..findings.finding import Finding, Location, SiteReader, error_if
from ..registry.listeners import Command
from ..registry.records import Record
from ..registry.sites import RawSite
from ..registry.state import StateKey
from .command_order import CommandOrder
from .shadow import Accesses, ObservedAccess, Shadow

Findings = Iterable[Finding]


# On a launch that is known to end by itself: about how many seconds it takes.
expected_seconds = StateKey[float]()


class Stage:
    """One step in the checks of each command: a rule, or one that a front end passes in.

    A subclass overrides the hooks that it needs, and returns all that it finds, whatever another
    stage may find too. Most need only `allocated`, `before`, `after` and `waited`.

    A stage keeps what it knows on itself, or under a `StateKey` on a shadow, an access or a kernel.
    It is made afresh whenever the sanitizer starts, so it has to cope with memory that it has never
    seen. It must keep no wrapper.

    The hooks stand in the order in which a command meets them. Each is called with the sanitizer's
    lock held, unless it says otherwise.
    """

    def __init__(self, order: CommandOrder) -> None:
        self.order = order

    def allocated(self, memory: ObservedAccess) -> None:
        """Memory is new, and the program does not have it yet. No lock is held.

        If it has a reader, a rule may begin to fill it. Its `host` is the array that it came from.
        """

    def built(self, inputs: BuildInputs) -> None:
        """A program has been built from source. No lock is held."""

    def setting(self, command: Command, parameters: Parameters, accesses: Accesses) -> Findings:
        """A kernel is about to get arguments, in a launch or for a later one. No lock is held.

        These findings are issued at once, since the driver may crash. To stop it, call `refuse`.
        """
        return ()

    def refused(self, command: Command, parameters: Parameters, error: cl.LogicError) -> None:
        """The driver has refused such a call. No lock is held."""

    def submitting(self, command: Command, accesses: Accesses) -> Findings:
        """A command is about to be enqueued, whether or not it can be probed."""
        return ()

    def before(self, command: Command, accesses: Accesses) -> None:
        """A command is about to be run to its end. Read its memory now, or ask for a later read."""

    def launching(self, command: Command, accesses: Accesses) -> Findings:
        """Every stage has seen such a launch in `before`. To stop it, call `refuse`.

        These findings are issued at once, since the kernel may crash.
        """
        return ()

    def after(self, command: Command, accesses: Accesses) -> Findings:
        """That command has succeeded, and nothing else has used its memory since `before`."""
        return ()

    def enqueued(self, command: Command, accesses: Accesses) -> Findings:
        """The driver has accepted a command. If that went unprobed, no lock is held."""
        return ()

    def launched(self, command: Command) -> None:
        """The call of a launch is over, and its findings have been issued. No lock is held."""

    def ordered(self, command: Command, accesses: Accesses) -> Findings:
        """A command has got its place in the order. Behind a user event, that is once it is set.

        Its objects may be gone. `accesses` include those to pinned host arrays.
        """
        return ()

    def caught_up(
        self, launches: Sequence[Command], shadow: Shadow, memory: ObservedAccess | None
    ) -> Findings:
        """Unprobed launches have finished with some memory, which is None if it cannot be read."""
        return ()

    def waited(self, is_late: bool) -> Findings:
        """The program has waited for a command. If this `is_late`, the program has run on since.

        It is also called with `is_late` before each command and each wait, in case one was missed.
        """
        return ()

    def concluded(self) -> Findings:
        """The process, block or test is over."""
        return ()

    def exited(self) -> Findings:
        """Under ``membrane run``: the process has ended normally, and so have its exit handlers."""
        return ()


class Rule(Stage):
    """One kind of hazard that shows on the host."""

    name: ClassVar[str]  # as findings and allow patterns spell it

    def finding(
        self,
        is_proved: object,
        message: str,
        culprit: Location,
        others: Iterable[Location],
        remedy: str,
        kernel: str = "",
        parameter: str = "",
    ) -> Finding:
        """Return an error if it `is_proved`, and else a note. Unknown places are left out."""
        known = (location for location in others if location.site or location.queue)
        words = message, (culprit, *known), remedy
        return Finding(self.name, error_if(is_proved), *words, kernel=kernel, parameter=parameter)


def shown_by(command: Command, findings: Findings) -> list[Finding]:
    return [evolve(each, command=command.serial) for each in findings]


def located(role: str, site: RawSite | None) -> Location:
    return Location(role, SiteReader()[site])


def at(command: Command) -> Location:
    return located(str(command) if command.is_of_kernel else f"the {command.kind}", command.site)


def on_queue(command: Command) -> Location:
    timeline = command.timeline
    record = typed(timeline.handle.record, Record)
    name = f"#{record.serial}" if record.label is None else repr(record.label)
    return evolve(at(command), queue=f"{'' if timeline.in_order else 'out-of-order '}queue {name}")


def made(record: Record | None, what: str = "the memory") -> Location:
    return located(f"{what} was made", record.site if record else None)


def is_hidden_from_c(command: Command) -> bool:
    """Tell whether no C code has its queue's address. Such code may wait, or write, unseen."""
    return not command.timeline.handle.is_shared
