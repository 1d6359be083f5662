"""How features hear of births, deaths, commands and waits. The core does not know them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import NamedTuple

from .allocations import Allocation
from .records import Account, Record
from .sites import Site
from .timelines import Timeline


class ObjectListener:
    """Called in whichever thread the event happens, perhaps from inside a collection."""

    def born(self, wrapper: object, record: Record, created: bool) -> None:
        """A wrapper was made: for a new object if `created`, else for one that existed."""

    def released(self, record: Record, remains: object) -> None:
        """A wrapper was revoked. Holding `remains` holds the driver's reference."""

    def unpinned(self, record: Record, allocation: Allocation) -> None:
        """An event that lives on let go of its host array, which lies in `allocation`."""

    def building(self, record: Record, recipe: int) -> AbstractContextManager[object]:
        """A program is built inside this block. `recipe` is a hash of its source and options."""
        return nullcontext()

    def died(self, record: Record) -> None:
        """A wrapper was released or dropped, some time ago. The journal's lock is held."""


class Access(NamedTuple):
    """What a command does to one piece of memory."""

    memory: Allocation | object  # or the host array itself
    spans: Sequence[range]  # in bytes, from the start of `memory`
    reads: bool
    writes: bool
    is_exact: bool  # if not, the command may do less than this


class Command(NamedTuple):
    name: str  # of the function, or of the kernel
    timeline: Timeline  # of its queue
    tick: int
    waits: Sequence[Record]
    accesses: Sequence[Access]
    blocks: bool
    site: Site


class CommandListener:
    """Called in the thread that makes the call."""

    def submitting(self, command: Command) -> None:
        """The driver is about to be called. An exception from here prevents that."""

    def submitted(self, command: Command) -> None:
        """The driver has accepted the command. Its event has the tick as its serial number."""

    def waited(self, event: Record) -> None:
        """The program has learnt that an event is complete."""

    def finished(self, timeline: Timeline, tick: int) -> None:
        """The program has waited for all that a queue was given before `tick`."""


# Hot paths test these lists for emptiness, so they are changed in place. Iterate over a copy.
# A listener that is added twice is told twice.
of_objects: list[ObjectListener] = []
of_commands: list[CommandListener] = []

# Each is entered around an allocation, with its size and its context's account, and may refuse it.
limits: list[Callable[[int, Account], AbstractContextManager[object]]] = []


def admission(size: int, account: Account) -> ExitStack:
    """Enter every limit for an allocation that is made, and adopted, inside the block."""
    with ExitStack() as stack:
        for limit in limits[:] if size > 0 else ():
            stack.enter_context(limit(size, account))
        return stack.pop_all()
