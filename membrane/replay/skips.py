"""Why a launch is replayed only in part, or not at all."""

from __future__ import annotations

import enum
import re

from ..workers.messages import ReplyError


class Skip(enum.Enum):
    """A report puts each after "because"."""

    UNPROBED = "the launch could not be run to its end by itself"
    NO_SOURCE = "the source of the kernel was unknown"
    NO_ARGUMENT = "an argument was unknown, or of a kind that cannot be copied"
    LIMIT = "the arguments came to more than the replay limit"
    NO_ROOM = "the machine had no room for a copy of the arguments"
    NO_DEVICE_ROOM = "the device had no room for a copy of the arguments"
    POINTERS = "memory held pointers"
    VARIABLES = "the program may keep variables between launches"
    WAITS = "the kernel has a volatile or atomic parameter, and seemed to wait for other work"
    HUNG = "a run of the copy did not end"
    FAULTED = "a run of the kernel has crashed or hung on this device, which a second could reset"
    NO_WORKER = "a worker process could not open the device, or failed"
    REFUSED = "the driver refused the copy of the launch"
    FAILED = "membrane's own work failed"
    CRASH = "a crash that is allowed ended the experiments"
    NO_REDZONES = "an argument was too large for the device to give it redzones"
    LOCAL = "local memory could not be given redzones"
    ORDER = "another order of the work-items could not be tried in full"
    ATOMICS = "the results follow the order of the work-items, which atomics may explain"
    OCLGRIND = "Oclgrind lacks something that the kernel needs, such as an extension"
    NO_OCLGRIND = "Oclgrind was found, but could not be started"
    OCLGRIND_SLOW = "a few work-groups took too long on Oclgrind"
    OCLGRIND_START = "the kernel reads beyond the part that Oclgrind searches for races"
    OCLGRIND_LOG = "Oclgrind's log was full"
    LAWS = "the operation of a reduction or a scan could not be tested"
    DIFFERENCES = "too many results differed on the other device to test them all for rounding"
    OTHER_DEVICE = "the device to compare with could not run the kernel"


class NotReplayedError(ReplyError):
    def __init__(self, reason: Skip, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail

    def copy(self) -> NotReplayedError:
        """Return one with no traceback and no context. Keep only copies, and raise only copies.

        A traceback holds the program's frames, and so would keep its memory alive.
        """
        return NotReplayedError(self.reason, self.detail)

    @property
    def in_brief(self) -> str:
        """The reason, with the driver's code for a refusal."""
        code = re.search(r"failed: ([A-Z_]+)", self.detail) if self.reason is Skip.REFUSED else None
        return self.reason.value + (f" ({code[1]})" if code else "")

    def __str__(self) -> str:
        return self.reason.value + (f": {self.detail}" if self.detail else "")
