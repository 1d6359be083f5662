"""membrane's exceptions, and their messages."""

from __future__ import annotations

import linecache
import time
from typing import TypeVar

import pyopencl as cl

from ..registry import records, sites
from ..registry.faults import recent
from ..registry.formatting import printable
from ..registry.lifecycle import FORKED
from ..registry.listeners import tracing
from ..registry.records import Record
from .callers import entry_point

# What the driver would have answered to a stale handle of each kind.
_STATUS = {
    records.PLATFORM: cl.status_code.INVALID_PLATFORM,
    records.DEVICE: cl.status_code.INVALID_DEVICE,
    records.CONTEXT: cl.status_code.INVALID_CONTEXT,
    records.QUEUE: cl.status_code.INVALID_COMMAND_QUEUE,
    records.BUFFER: cl.status_code.INVALID_MEM_OBJECT,
    records.IMAGE: cl.status_code.INVALID_MEM_OBJECT,
    records.PIPE: cl.status_code.INVALID_MEM_OBJECT,
    records.POOLED_BUFFER: cl.status_code.INVALID_MEM_OBJECT,
    records.SAMPLER: cl.status_code.INVALID_SAMPLER,
    records.PROGRAM: cl.status_code.INVALID_PROGRAM,
    records.PROGRAM_HANDLE: cl.status_code.INVALID_PROGRAM,
    records.KERNEL: cl.status_code.INVALID_KERNEL,
    records.EVENT: cl.status_code.INVALID_EVENT,
}

# Not empty in a child that was forked after its parent had used OpenCL.
in_forked_child: list[bool] = []


class _What(str):
    """A message that also answers like pyopencl's error record, which cannot be pickled."""

    _routine: str
    _code: int

    def routine(self) -> str:
        return self._routine

    def code(self) -> int:
        return self._code

    def what(self) -> str:
        return str(self)

    def is_out_of_memory(self) -> bool:
        return self._code == cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE


class ExplainedError(Exception):
    """An error with a message of membrane's, that answers `code` and `routine` as pyopencl's do."""

    _default_code: int = cl.status_code.INVALID_VALUE

    def __init__(self, message: str = "", routine: str = "", code: int | None = None) -> None:
        what = _What(message)
        what._routine = routine
        what._code = self._default_code if code is None else code
        super().__init__(what)

    def __str__(self) -> str:
        return str(self.args[0])

    def __reduce__(self) -> tuple[object, ...]:
        what = self.args[0]
        return type(self), (str(what), what.routine(), what.code()), vars(self)


class MembraneError(ExplainedError, cl.LogicError):
    """A mistake that could crash, caught before it reached the driver."""

    __module__ = "membrane"


class UseAfterReleaseError(MembraneError):
    """An object was used after it was released, or dropped while a kernel still named it."""

    __module__ = "membrane"


class DoubleReleaseError(MembraneError):
    """An object was released more often than it had owners."""

    __module__ = "membrane"


class OwnershipError(MembraneError):
    """A reference was claimed, or given up, by someone who does not own one."""

    __module__ = "membrane"


class ForkedProcessError(MembraneError):
    """OpenCL was used in a child that was forked after its parent had used OpenCL."""

    __module__ = "membrane"
    _default_code = cl.status_code.INVALID_OPERATION


E = TypeVar("E", bound=ExplainedError)


def make(cls: type[E], operation: str, text: str, code: int | None = None) -> E:
    """Build and log an error that blames the call which the user wrote."""
    routine = entry_point() or operation
    message = f"{routine}: {text}"
    recent.append((cls.__name__, message, sites.capture(), time.time()))
    return cls(message, routine, code)


def forked(operation: str) -> MembraneError:
    return make(
        ForkedProcessError,
        operation,
        "this process was forked after its parent used OpenCL, and the driver does not survive "
        'a fork. Use the spawn start method: multiprocessing.get_context("spawn").',
    )


def use_after_release(record: Record, operation: str, role: str = "") -> MembraneError:
    """`role` says what the object was to the operation, such as "argument 0 of kernel 'f'"."""
    if record.cause is FORKED:
        return forked(operation)
    subject = f"{role}, {record.describe()}," if role else record.describe()
    if record.owners:
        fate = "was dropped. Being set there does not keep it alive: hold a reference to it."
    else:
        fate = "was used after its release."
    text = f"{subject} {fate}{format_sites(record)}"
    return make(UseAfterReleaseError, operation, text, _STATUS.get(record.kind))


def uncounted(record: Record, operation: str, what: str) -> MembraneError:
    text = (
        f"{record.describe()} is {what}, which has no reference count: "
        "it lasts as long as the process."
    )
    return make(OwnershipError, operation, text, _STATUS.get(record.kind))


def double_release(record: Record) -> MembraneError:
    operation = f"{record.title}.release"
    if record.cause is FORKED:
        return forked(operation)
    text = f"{record.describe()} was already released.{format_sites(record)}"
    return make(DoubleReleaseError, operation, text)


def format_sites(record: Record) -> str:
    """Say where an object was created and released, in indented lines."""
    lines = []
    for verb, site in (("created", record.site), ("released", record.released_at)):
        for depth, (file, line, _) in enumerate(sites.split(site or ())[1]):
            source = printable(linecache.getline(file, line).strip().expandtabs(1))
            lead = "    called from" if depth else f"{verb} at"
            lines.append(f"{lead} {sites.format_frame(file, line)}" + (source and f": {source}"))
    if record.cause:
        lines.append(record.cause)
    if record.aliased:
        lines.append(
            "It was also reached through from_int_ptr, which returns the same object. "
            "Call membrane.retain(obj) for each further owner that will release it."
        )
    if record.site is None:
        lines.append(
            "It was created while debug mode was off."
            if tracing
            else f"To see where it was created and released, {sites.HOW_TO_DEBUG}."
        )
    return "".join(f"\n  {line}" for line in lines)
