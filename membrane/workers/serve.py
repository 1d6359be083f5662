"""The main loop of a worker: it calls the methods of one object, as the program asks."""

from __future__ import annotations

import os
import pkgutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from .messages import (
    REPLY,
    REQUEST,
    SIGNAL,
    STDOUT,
    Raised,
    ReplyError,
    read_message,
    write_message,
)


def main(path: str, service: str) -> NoReturn:
    """`service` names a module, or a class that is made with the folder, as ``module:Class``."""
    folder, requests, replies = Path(path), os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(folder / STDOUT, os.O_WRONLY | os.O_CREAT), 1)  # a driver or a kernel may print
    (folder / "pid").write_text(str(os.getpid()))
    if sys.platform == "win32":
        import ctypes

        ctypes.windll.kernel32.SetErrorMode(0x8003)  # a crash is to open no dialog
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash here is a result
    with suppress(OSError):  # when memory runs out, Linux is to kill this and not the program
        Path("/proc/self/oom_score_adj").write_text("1000")
    target = None
    while os.read(requests, 1):
        method, arguments = read_message(folder / REQUEST)
        try:
            target = target or _target(folder, service)
            reply = getattr(target, method)(*arguments)
        except Exception as error:
            reply = Raised(type(error).__name__, str(error))
            if isinstance(error, ReplyError):
                reply = error
        write_message(folder / REPLY, reply)
        del arguments, reply
        os.write(replies, SIGNAL)
    os._exit(0)


def _target(folder: Path, service: str) -> object:
    found = pkgutil.resolve_name(service)
    return found(folder) if isinstance(found, type) else found
