"""How features hear of births, deaths, commands and waits. The core does not know them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any, Literal, NamedTuple, TypeVar

from .allocations import Allocation
from .records import EVENT, Account, Record, Wrapped
from .sites import Site
from .timelines import Timeline

W = TypeVar("W", bound=Wrapped | None)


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
    operand: object = None  # the wrapper that names it, if there is one
    parameter: int | None = None  # its index, in a launch


# A marker follows all earlier commands unless it has a wait list. Later ones follow a barrier.
CommandKind = Literal[
    "launch", "upload", "download", "copy", "fill", "map", "unmap", "marker", "barrier", "other"
]  # fmt: skip


class Command(NamedTuple):
    name: str  # of the function, or of the kernel
    kind: CommandKind
    operands: Sequence[Wrapped]  # all its objects; a launch's kernel comes first
    accesses: Sequence[Access]
    arguments: Mapping[Any, object]  # by name; of a launch, by index, those that it sets
    timeline: Timeline  # of its queue
    blocks: bool
    site: Site

    @property
    def waits(self) -> list[Record]:
        return [each._mb_record for each in self.operands if each._mb_record.kind is EVENT]


class CommandListener:
    """Called in the thread that makes the call."""

    # If so, new buffers and SVM get spare bytes behind them, which the program does not see.
    wants_guards = False

    def allocated(self, memory: Wrapped, account: Account, host: object) -> None:
        """Memory was made or leased, from the array `host` if that is not None."""

    def setting(
        self, kernel: Wrapped, arguments: Mapping[int, object], proceed: Callable[[], None]
    ) -> None:
        """Call `proceed`, which sets arguments for a later launch, or raise."""
        proceed()

    def submit(self, command: Command, proceed: Callable[[], W]) -> W:
        """Call `proceed`, which gives the command to the driver, and return its event. Or raise."""
        return proceed()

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


def allocated(memory: Wrapped, account: Account, host: object = None) -> None:
    for listener in of_commands[:]:
        listener.allocated(memory, account, host)


def building(record: Record, recipe: int) -> ExitStack:
    with ExitStack() as stack:
        for listener in of_objects[:]:
            stack.enter_context(listener.building(record, recipe))
        return stack.pop_all()


def admission(size: int, account: Account) -> ExitStack:
    """Enter every limit for an allocation that is made, and adopted, inside the block."""
    with ExitStack() as stack:
        for limit in limits[:] if size > 0 else ():
            stack.enter_context(limit(size, account))
        return stack.pop_all()
