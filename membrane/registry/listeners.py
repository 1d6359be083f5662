"""How features hear of births, deaths, commands and waits. The core does not know them.

A feature subclasses `Listener`, overrides the hooks that it needs, and subscribes. It keeps what it
knows of an object under a `StateKey` of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from itertools import count
from threading import get_ident
from typing import Any, Literal, TypeVar

from . import background
from .allocations import Allocation
from .records import ContextTotal, Record, Wrapped
from .sites import RawSite
from .state import Stateful
from .timelines import NativeEvent, Timeline, busy

W = TypeVar("W", bound=Wrapped | None)

# A marker follows all earlier commands unless it has a wait list. Later ones follow a barrier.
CommandKind = Literal[
    "launch", "upload", "download", "copy", "fill", "map", "unmap", "marker", "barrier", "other",
    "setting",  # of a kernel's arguments, for a later launch
]  # fmt: skip


class Access:
    """What a command does to one range of memory: an allocation's, or else a host array's."""

    allocation: Allocation | None = None
    operand: Wrapped | None = None  # the wrapper that names the allocation, if it is alive
    host: object = None
    index: int | None = None  # of the argument, in a launch

    def __init__(
        self, spans: Sequence[range], reads: bool, writes: bool, is_exact: bool = True
    ) -> None:
        self.spans = spans  # in order, in bytes from the start of the allocation or host array
        self.reads, self.writes = reads, writes
        self.is_exact = is_exact  # if not, the command may do less than this


_serials = count(1)


class Command(Stateful):
    """What is asked of the driver.

    When the call returns, the command drops its objects. So a listener may keep it for its kind,
    name, site and timeline, and prolongs no life by that.
    """

    timeline: Timeline  # of its queue; a setting has none
    site: RawSite = ()
    waits: Sequence[Record] = ()  # the events in its wait list
    blocks = False
    event: Wrapped | None = None  # once the driver has accepted it
    is_refused = False  # its call has raised, and the driver has not got it
    # The work sizes of a launch, as the driver is to get them. None leaves one to the driver.
    global_size: tuple[int, ...] | None = None
    local_size: tuple[int, ...] | None = None
    global_offset: tuple[int, ...] | None = None

    def __init__(
        self,
        kind: CommandKind,
        name: str,
        operands: Sequence[Wrapped] = (),
        accesses: Sequence[Access] = (),
        arguments: Mapping[Any, object] | None = None,
    ) -> None:
        self.serial = next(_serials)  # not a tick, since a command may be no work
        self.kind = kind
        self.name = name  # of the function, or of the kernel
        self.operands = operands  # all its objects; a launch's kernel comes first
        self.accesses = accesses
        self.arguments = arguments or {}  # by name; of a launch, by index, those that it sets

    def drop_objects(self) -> None:
        self.operands = self.accesses = self.waits = ()
        self.arguments, self.event = {}, None

    @property
    def is_of_kernel(self) -> bool:
        return self.kind in ("launch", "setting")

    def __str__(self) -> str:
        if self.is_of_kernel:
            return f"kernel {self.name!r}"
        article = "an" if self.kind.startswith("u") else "a"
        return self.name if self.kind == "other" else f"{article} {self.kind}"


class DriverCall:
    """One call of the program's. With a command, it lasts until that is over.

    Its times are in nanoseconds of `time.perf_counter`. membrane has `began` on it, has `called`
    the driver, which has `returned`, and has then `ended` its own work.
    """

    timeline: Timeline | None = None  # of the queue that it enqueues on, or waits for
    waits: Sequence[Record] = ()  # the events that it waits for
    blocks = True
    subject: Any = None  # until it has ended: (program, source, options), or (kernel, program)
    size = 0  # the bytes that it moves, if times are wanted
    set_aside = 0  # the time in hooks that listeners have accounted for themselves
    # Of a command:
    event: NativeEvent | None = None
    tick = 0
    status = 4  # as in OpenCL, once it has been asked for
    since = 0  # when it was first seen with that status

    def __init__(self, kind: str, name: str, site: RawSite, began: int) -> None:
        self.kind, self.name, self.site, self.thread = kind, name, site, get_ident()
        self.began = self.called = self.returned = self.ended = began


class Listener:
    """Each hook is called in the thread that causes it, perhaps from inside a collection."""

    wants_sites = False  # records and commands say where they were made and released
    wants_current_counts = False  # the background thread finds out when memory is freed
    wants_redzones = False  # new buffers and SVM get spare bytes that the program does not see
    wants_backlog = False  # `backlog.py` has the unfinished commands, and the threads that wait
    wants_times = False  # calls are timed too. It implies the one above and the one below
    wants_timed_queues = False  # new queues record the times of their commands

    def subscribe(self) -> None:
        """Safe to repeat. Only the groups of hooks that this listener overrides cost anything."""
        lists: list[list[Any]] = [each for each, hooks in _HOOKS if any(map(self._has, hooks))]
        wishes: list[tuple[list[Any], bool]] = [
            (tracing, self.wants_sites),
            (background.wanted_by, self.wants_current_counts),
            (observers, self.wants_backlog or self.wants_times),
            (timers, self.wants_times),
            (timing_queues, self.wants_timed_queues or self.wants_times),
        ]
        lists += [each for each, is_wanted in wishes if is_wanted]
        for each in lists:
            if self not in each:
                each.append(self)
        if self.wants_current_counts and busy:
            background.wake()

    def unsubscribe(self) -> None:
        """Safe to repeat."""
        for each in (
            of_objects,
            of_commands,
            of_limits,
            of_refusals,
            tracing,
            timers,
            timing_queues,
            observers,
            background.wanted_by,
        ):
            while self in each:
                with suppress(ValueError):  # another thread was quicker
                    each.remove(self)

    def _has(self, hook: str) -> bool:
        return getattr(getattr(self, hook), "__func__", None) is not vars(Listener)[hook]

    def born(self, wrapper: object, record: Record, created: bool) -> None:
        """A wrapper was made: for a new object if `created`, else for one that existed."""

    def released(self, record: Record, remains: object) -> None:
        """A wrapper was revoked. Holding `remains` holds the driver's reference."""

    def unpinned(self, record: Record, allocation: Allocation) -> None:
        """An event that lives on let go of its host array, which lies in `allocation`."""

    def building(self, record: Record, inputs: int | None) -> AbstractContextManager[object]:
        """A program is built inside this block.

        `inputs` is a hash of its source and options, or None if the build is a listener's own.
        """
        return nullcontext()

    def died(self, record: Record) -> None:
        """A wrapper was released or dropped, some time ago. The journal's lock is held."""

    def counted(self) -> None:
        """Pending or pooled bytes may have been freed. The journal's lock may be held."""

    def allocating(self, size: int, context_total: ContextTotal) -> AbstractContextManager[object]:
        """Memory is made inside this block. Entering it may raise, to refuse that."""
        return nullcontext()

    def allocated(self, memory: Wrapped, context_total: ContextTotal, host: object) -> None:
        """Memory was made or leased, from the array `host` if that is not None."""

    def setting(self, command: Command, proceed: Callable[[], None]) -> None:
        """Call `proceed`, which sets arguments for a later launch. Or raise."""
        proceed()

    def submit(self, command: Command, proceed: Callable[[], W]) -> W:
        """Call `proceed`, which gives the command to the driver, and return its event. Or raise."""
        return proceed()

    def refused(self, error: Exception, operation: str, arguments: Mapping[Any, Any]) -> None:
        """pyopencl or the driver has refused a call, and `error` is on its way to the program.

        `arguments` are by name, or by position where the names are unknown. A kernel's own are
        under "values", by index, and the objects that it was given earlier under "bound".
        """

    def waited(self, event: Record) -> None:
        """The program has learnt that an event is complete."""

    def finished(self, timeline: Timeline) -> None:
        """The program has waited for all the commands of a queue."""

    # The last three are for a listener that wants times.

    def uploading(self, call: DriverCall, host: object, memory: Wrapped, span: range) -> None:
        """A host array is about to be written to a span of an allocation, or has made a new one."""

    def called(self, call: DriverCall) -> None:
        """The driver has returned from a command's call, a wait, a build or a creation."""

    def retired(self, call: DriverCall) -> None:
        """A command is over, and is about to drop its event. The backlog's lock is held."""


# Hot paths test these lists for emptiness, so they are changed in place. Iterate over a copy.
of_objects: list[Listener] = []
of_commands: list[Listener] = []
of_limits: list[Listener] = []
of_refusals: list[Listener] = []
tracing: list[Listener] = []  # those that want sites
observers: list[Listener] = []  # those that want the backlog
timers: list[Listener] = []  # those that want times
timing_queues: list[Listener] = []  # those that want timed queues

_HOOKS = (
    (of_objects, ("born", "released", "unpinned", "building", "died", "counted")),
    (of_commands, ("allocated", "setting", "submit", "waited", "finished")),
    (of_limits, ("allocating",)),
    (of_refusals, ("refused",)),
)


class SiteRecorder(Listener):
    """Has sites recorded, and listens to nothing."""

    wants_sites = True


@contextmanager
def subscribed(listener: Listener) -> Iterator[None]:
    try:
        listener.subscribe()
        yield
    finally:
        listener.unsubscribe()


def allocated(memory: Wrapped, context_total: ContextTotal, host: object = None) -> None:
    for listener in of_commands[:]:
        listener.allocated(memory, context_total, host)


def counted() -> None:
    for listener in of_objects[:]:
        listener.counted()


def building(record: Record, inputs: int | None) -> ExitStack:
    with ExitStack() as stack:
        for listener in of_objects[:]:
            stack.enter_context(listener.building(record, inputs))
        return stack.pop_all()


def allocating(size: int, context_total: ContextTotal) -> ExitStack:
    """Let each listener admit an allocation that is made, and adopted, inside the block."""
    with ExitStack() as stack:
        for listener in of_limits[:] if size > 0 else ():
            stack.enter_context(listener.allocating(size, context_total))
        return stack.pop_all()
