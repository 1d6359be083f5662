"""Start a worker process, call it with a limit on time, and stop it.

A worker must not show in the program: it shares no stream, gets no signal from the terminal, and is
no child that ``os.wait`` would wait for. `supervisor.py` ends it when the program ends.
"""

from __future__ import annotations

import atexit
import glob
import os
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..findings.streams import Stream
from ..registry.frames import ignoring
from . import python, shared_file, supervisor
from .messages import REPLY, REQUEST, SIGNAL, Lost, read_message, write_message

_LONGEST_STOP = 3.0  # seconds

running: set[Worker] = set()


class Worker:
    """One process. Only one thread may use it at a time."""

    def __init__(self, service: str, variables: Mapping[str, str], is_plain: bool = True) -> None:
        """`variables` are its whole environment. Raise OSError if it cannot be started.

        `serve.main` explains `service`. Unless it `is_plain`, its pyopencl is behind membrane.
        """
        if getattr(sys, "frozen", False) or not sys.executable:  # that would run the program again
            raise OSError(0, "this program has no Python interpreter to start")
        within = shared_file.temporary_folder()
        self.folder = Path(tempfile.mkdtemp(prefix="membrane-worker-", dir=within))
        self._has_ended = self._has_reply = self._is_busy = False
        # The program keeps the other end too, or a write to a dead process could raise SIGPIPE.
        self._inbox, self._requests = map(Stream.take, os.pipe())
        self._replies, outbox = map(Stream.take, os.pipe())
        self._popen: subprocess.Popen[bytes] | None = None
        folder = str(self.folder)
        leftovers = glob.escape(os.path.join(self.folder.parent, shared_file.prefix())) + "*"
        first = [sys.executable, "-I", "-S", supervisor.__file__, folder, leftovers]
        second = python.calling("membrane.workers.serve:main", folder, service, is_plain=is_plain)
        try:
            running.add(self)
            self._popen = subprocess.Popen(
                [*first, *second],
                stdin=self._inbox.descriptor(),
                stdout=outbox.descriptor(),
                stderr=subprocess.DEVNULL,
                env={**variables, "PYTHONWARNINGS": "ignore"},
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
            outbox.close()
            if hasattr(os, "fork"):
                self._popen.wait()
        except BaseException:
            outbox.close()
            self.stop()
            raise

    @property
    def is_usable(self) -> bool:
        """It may have been killed, or the program may have taken away its pipes or its files."""
        self.wait(0)
        return not self._has_ended and (self._is_busy or (self.folder / REQUEST).exists())

    def call(self, seconds: float, method: str, *arguments: object) -> Any:
        self.send(method, *arguments)
        self.wait(seconds)
        return self.reply()

    def send(self, method: str, *arguments: object) -> None:
        self._is_busy, self._has_reply = True, False
        with ignoring(OSError):  # a full disk, or the program has closed the pipe
            write_message(self.folder / REQUEST, (method, arguments))
            os.write(self._requests.descriptor(), SIGNAL)
            return
        self._has_ended = True

    def wait(self, seconds: float) -> bool:
        """Tell whether there is no more to wait for: it has replied, or has ended."""
        deadline = time.monotonic() + seconds
        while not (self._has_reply or self._has_ended):
            data = b""
            with ignoring(OSError):  # the program has closed the pipe
                descriptor = self._replies.descriptor()
                if not _is_readable(descriptor, deadline):
                    return False
                data = os.read(descriptor, 4096)
            # Any other bytes are from Python's start.
            self._has_reply, self._has_ended = SIGNAL in data, supervisor.ENDED in data or not data
        return True

    def reply(self) -> Any:
        """Return the reply, a `ReplyError`, a `Raised`, or a `Lost` after which to stop it."""
        if self._has_reply:
            self._is_busy = self._has_reply = False
            with ignoring(Exception):  # a stray write may have corrupted the heap, and so the reply
                return read_message(self.folder / REPLY)
        elif not self._has_ended:
            return Lost("it gave no answer in time", has_hung=True)
        if not (text := self.text_of(supervisor.STATUS)):
            return Lost("its files or its pipes are gone", was_killed=True)
        if (status := int(text)) < 0:
            was_killed = -status in (signal.SIGKILL, signal.SIGTERM)
            return Lost(f"it crashed ({signal.strsignal(-status)})", was_killed=was_killed)
        last = self.text_of(supervisor.STDERR).strip().splitlines()[-1:]
        return Lost(f"it ended with status {status}" + "".join(f": {at[:200]}" for at in last))

    def text_of(self, name: str, start: int = 0) -> str:
        """Return a file in its folder from byte `start` on, or nothing if there is none."""
        with ignoring(OSError), open(self.folder / name, "rb") as file:
            file.seek(start)
            return file.read().decode(errors="replace")
        return ""

    def stop(self) -> None:
        """Safe to repeat."""
        with ignoring(OSError):
            byte = supervisor.KILL if self._is_busy else supervisor.STOP
            os.write(self._requests.descriptor(), byte)
        deadline, self._has_reply = time.monotonic() + _LONGEST_STOP, False
        while self.wait(deadline - time.monotonic()) and not self._has_ended:
            self._has_reply = False
        self._close_pipes()
        if self._popen is not None:
            with ignoring(subprocess.TimeoutExpired):  # it has ended, unless this is Windows
                self._popen.wait(_LONGEST_STOP)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _close_pipes(self) -> None:
        self._has_ended = True
        for each in (self._requests, self._inbox, self._replies):
            each.close()
        running.discard(self)


def _is_readable(descriptor: int, deadline: float) -> bool:
    if sys.platform == "win32":  # there a selector takes only sockets
        import _winapi
        import msvcrt

        while not _winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor))[0]:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.001)
        return True
    with selectors.DefaultSelector() as selector:
        selector.register(descriptor, selectors.EVENT_READ)
        return bool(selector.select(max(deadline - time.monotonic(), 0)))


def stop_all() -> None:
    for worker in running.copy():
        worker.stop()


def _forget_all() -> None:
    """A forked child's copies of the pipes would keep its parent's workers alive."""
    for worker in running.copy():
        worker._close_pipes()


atexit.register(stop_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
