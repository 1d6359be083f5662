"""What the program and its workers say to each other. `membrane run` loads this before NumPy."""

from __future__ import annotations

import enum
import pickle
import re
from pathlib import Path
from typing import Any, TypeVar

from attrs import frozen

# Requests and replies are pickled into files in the worker's folder. A pipe only says when.
REQUEST, REPLY, SIGNAL = "request", "reply", b"\0"
OCLGRIND_LOG = "oclgrind.log"


def write_message(path: Path, message: object) -> None:
    """Write over the last one. ext4 sends a file to the disk whenever it was truncated."""
    path.touch()
    with open(path, "r+b") as file:
        pickle.dump(message, file, pickle.HIGHEST_PROTOCOL)


def read_message(path: Path) -> Any:
    with open(path, "rb") as file:
        return pickle.load(file)


@frozen
class DeviceName:
    """Identifies a device to another process."""

    platform: str
    name: str
    index: int = 0  # among those of its platform, since several may have that name


class Skip(enum.Enum):
    """Why a launch was replayed only in part, or not at all. A report puts each after "because"."""

    NO_SOURCE = "the source of the kernel was unknown"
    NO_ARGUMENT = "an argument was unknown, or of a kind that cannot be copied"
    TOO_LARGE = "the arguments came to more than 64 MiB"
    POINTERS = "memory held pointers"
    VARIABLES = "the program may keep variables between launches"
    SLOW = "the kernel took too long, or waited for other work"
    NO_WORKER = "a worker process could not open the device, or failed"
    REFUSED = "the driver refused the copy of the launch"
    LOCAL = "local memory could not be given redzones"
    OCLGRIND = "Oclgrind lacks something that the kernel needs, such as an extension"
    NO_OCLGRIND = "Oclgrind was found, but could not be started"
    OCLGRIND_LARGE = "the kernel took too long on Oclgrind, or had more than 4 MiB of arguments"
    OTHER_DEVICE = "the device to compare with could not run the kernel"


_Error = TypeVar("_Error", bound="NotReplayedError")


class NotReplayedError(Exception):
    def __init__(self, reason: Skip, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail

    def copy(self: _Error) -> _Error:
        """Return one with no traceback and no context. Keep only copies, and raise only copies.

        A traceback holds the program's frames, and so would keep its memory alive.
        """
        return type(self)(self.reason, self.detail)

    @property
    def in_brief(self) -> str:
        """The reason, with the driver's code for a refusal."""
        code = re.search(r"failed: ([A-Z_]+)", self.detail) if self.reason is Skip.REFUSED else None
        return self.reason.value + (f" ({code[1]})" if code else "")

    def __str__(self) -> str:
        return self.reason.value + (f": {self.detail}" if self.detail else "")


class WorkerLostError(NotReplayedError):
    """A worker has died, or a kernel has faulted in it. Or it has hung, and was stopped."""

    @property
    def has_hung(self) -> bool:
        return self.reason is Skip.SLOW
