"""What a program and its workers say to each other.

Requests and replies are pickled into files in the worker's folder, and a pipe only says when. So
neither side can be blocked by the other's failure to read.
"""

from __future__ import annotations

import pickle
from pathlib import Path
from typing import Any, NamedTuple

REQUEST, REPLY, STDOUT = "request", "reply", "stdout"
SIGNAL = b"\0"


class ReplyError(Exception):
    """A call may raise a subclass of this, which is then sent as its reply."""


class Raised(NamedTuple):
    """In the place of a reply: the call has raised any other error."""

    name: str  # of its class
    text: str


class Lost(NamedTuple):
    """In the place of a reply: the worker has ended, or has hung and was stopped."""

    detail: str
    has_hung: bool = False
    was_killed: bool = False  # from outside, as when the machine runs out of memory


def write_message(path: Path, message: object) -> None:
    """Write over the last one. ext4 sends a file to the disk whenever it was truncated."""
    path.touch()
    with open(path, "r+b") as file:
        pickle.dump(message, file, pickle.HIGHEST_PROTOCOL)


def read_message(path: Path) -> Any:
    with open(path, "rb") as file:
        return pickle.load(file)
