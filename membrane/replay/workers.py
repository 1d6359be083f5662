"""Start worker processes, call them with a limit on time, and stop them.

A worker must not show in the program: it shares no stream, gets no signal from the terminal, and is
no child that ``os.wait`` would wait for.
"""

from __future__ import annotations

import atexit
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
from . import oclgrind
from .messages import (
    OCLGRIND_LOG,
    REPLY,
    REQUEST,
    SIGNAL,
    DeviceName,
    NotReplayedError,
    Skip,
    WorkerLostError,
    read_message,
    write_message,
)

LONGEST_START, _LONGEST_STOP = 60.0, 1.0  # seconds
_MOST_FAILED_STARTS = 2
_ROOT = str(Path(__file__).resolve().parents[2])
# The program's own folders come last, so that none of its files shadows a module. Under the
# command's name, the import of membrane leaves pyopencl alone.
_MAIN = """
import os, sys
if hasattr(os, "fork") and os.fork():
    os._exit(0)
sys.argv[0], folder, root, *path = "membrane", *sys.argv[1:]
sys.path[:] = [*filter(None, sys.path)]
sys.path.insert(0, root)
import membrane
sys.path[:] = sys.path[1:] + path
from membrane.replay import worker
worker.main(worker.Path(folder))
"""


class _Process:
    """One life of a worker."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        """Raise OSError if it cannot be started."""
        if getattr(sys, "frozen", False) or not sys.executable:  # that would run the program again
            raise OSError(0, "this program has no Python interpreter to start")
        self.folder = Path(tempfile.mkdtemp(prefix="membrane-worker-"))
        self.has_ended = False
        # The program keeps the worker's end too, or a write to a dead one could raise SIGPIPE.
        self._inbox, self.requests = map(Stream.take, os.pipe())
        self._replies, outbox = map(Stream.take, os.pipe())
        self._popen: subprocess.Popen[bytes] | None = None
        try:
            self._popen = subprocess.Popen(
                [sys.executable, "-c", _MAIN, str(self.folder), _ROOT, *map(str, sys.path)],
                stdin=self._inbox.descriptor(),
                stdout=outbox.descriptor(),
                stderr=subprocess.DEVNULL,
                env=_environment(self.folder, variables),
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

    def wait(self, seconds: float) -> bool:
        """Tell whether a reply has come. If not, it has ended or the time is up."""
        deadline = time.monotonic() + seconds
        while not self.has_ended:
            data = b""
            with ignoring(OSError):  # the program has closed the pipe
                descriptor = self._replies.descriptor()
                if not _is_readable(descriptor, deadline):
                    return False
                data = os.read(descriptor, 4096)
            if SIGNAL in data:  # any other bytes are from Python's start
                return True
            self.has_ended = not data
        return False

    def close_pipes(self) -> None:
        for each in (self.requests, self._inbox, self._replies):
            each.close()

    def stop(self, is_busy: bool = False) -> None:
        if is_busy and not (self.wait(0) or self.has_ended):  # so its number is still its own
            with ignoring(OSError, ValueError), open(self.folder / "pid") as file:
                os.kill(int(file.read()), getattr(signal, "SIGKILL", signal.SIGTERM))
        self.requests.close()
        while self.wait(_LONGEST_STOP):
            pass
        self.close_pipes()
        if self._popen is not None:
            self._popen.kill()  # it has ended, unless this is Windows
            self._popen.wait()
        shutil.rmtree(self.folder, ignore_errors=True)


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


def _environment(folder: Path, variables: Mapping[str, str]) -> dict[str, str]:
    # The program's own settings for Oclgrind could make it wait for input, or overwrite a log.
    found = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MEMBRANE_", "PYOPENCL_BUILD_OPTIONS"))
        if not name.startswith("OCLGRIND_") or name.endswith(("SIZE", "_DIR"))
    }
    own = {"PYOPENCL_NO_CACHE": "1", "PYTHONWARNINGS": "ignore"}
    return found | own | {"OCLGRIND_LOG": str(folder / OCLGRIND_LOG), **variables}


class Worker:
    """Runs the methods of `runner.Runner` on one device. It is started again whenever it is lost.

    Only one thread may use it at a time.
    """

    def __init__(self, device: DeviceName | str, variables: Mapping[str, str]) -> None:
        """A `device` that is a str is in the form of PYOPENCL_CTX."""
        self._device, self._variables = device, variables
        self._process: _Process | None = None
        self._opened: DeviceName | None = None  # by that process
        self._sent_at: float | None = None  # while a reply is due
        self._failed_starts: list[str] = []
        self._log = ""

    def start(self) -> None:
        """Begin to start it, unless it is running. Raise NotReplayedError if it cannot be."""
        if self._process is not None and self._opened is not None:
            if self._process.wait(0) or self._process.has_ended:  # no reply is due
                self.stop()
        if self._process is None:
            if len(self._failed_starts) >= _MOST_FAILED_STARTS:
                raise NotReplayedError(Skip.NO_WORKER, self._failed_starts[-1])
            try:
                self._process = _Process(self._variables)
            except OSError as error:
                if error.errno is None:  # a signal handler's TimeoutError
                    raise
                raise self._failed(str(error.strerror)) from None
            self._send("open", self._device)

    def _failed(self, detail: str) -> NotReplayedError:
        self._failed_starts.append(detail)
        return NotReplayedError(Skip.NO_WORKER, detail)

    def device(self) -> DeviceName:
        """Wait until it has opened its device."""
        self.start()
        if self._opened is None:
            self._sent_at = time.monotonic()
            try:
                self._opened = self.receive(LONGEST_START)
            except NotReplayedError as error:
                self.stop()
                raise self._failed(error.detail) from None
            self._failed_starts.clear()
        assert self._opened is not None
        return self._opened

    def call(self, seconds: float, method: str, *arguments: object) -> Any:
        self.begin(method, *arguments)
        return self.receive(seconds)

    def begin(self, method: str, *arguments: object) -> None:
        self.device()
        self._send(method, *arguments)

    def _send(self, method: str, *arguments: object) -> None:
        assert self._process is not None
        self._sent_at = time.monotonic()
        with ignoring(OSError):  # a full disk, or the program has closed the pipe
            write_message(self._process.folder / REQUEST, (method, arguments))
            os.write(self._process.requests.descriptor(), SIGNAL)
            return
        self.stop()
        raise NotReplayedError(Skip.NO_WORKER, "a request could not be written")

    def receive(self, seconds: float) -> Any:
        """Return the reply, for which it has `seconds` since the request. Or raise its error."""
        process, reply = self._process, WorkerLostError(Skip.NO_WORKER, "it has crashed")
        assert process is not None and self._sent_at is not None
        if process.wait(self._sent_at + seconds - time.monotonic()):
            # A stray write may have corrupted the worker's heap, and so the reply.
            with ignoring(Exception):
                reply = read_message(process.folder / REPLY)
        elif not process.has_ended:
            reply = WorkerLostError(Skip.SLOW)
        if isinstance(reply, WorkerLostError):
            self.stop()
        self._sent_at = None
        if isinstance(reply, NotReplayedError):
            raise reply.copy()
        return reply

    def log(self) -> str:
        """Return what Oclgrind has logged in the running process, or else in the last one."""
        if self._process is not None:
            self._log = ""
            with ignoring(OSError), open(self._process.folder / OCLGRIND_LOG, "rb") as file:
                self._log = file.read().decode(errors="replace")
        return self._log

    def stop(self) -> None:
        self.log()
        process, self._process, self._opened = self._process, None, None
        is_busy, self._sent_at = self._sent_at is not None, None
        if process is not None:
            process.stop(is_busy)


_workers: dict[object, Worker] = {}


def new_on_device(device: DeviceName | str) -> Worker:
    """Oclgrind may be named even though programs cannot see it."""
    is_oclgrind = isinstance(device, str) and device.lower() == "oclgrind"
    library = oclgrind.library() if is_oclgrind else None
    return Worker(device, {} if library is None else oclgrind.as_only_driver(library))


def on_device(device: DeviceName | str) -> Worker:
    return _workers.get(device) or _workers.setdefault(device, new_on_device(device))


def simulator() -> Worker | None:
    """Return the worker that looks for races on Oclgrind, or None if that is not installed."""
    if (library := oclgrind.library()) is None:
        return None
    key = "simulator", library
    return _workers.get(key) or _workers.setdefault(
        key, Worker("oclgrind", oclgrind.settings(library))
    )


def stop_all() -> None:
    for worker in _workers.copy().values():
        worker.stop()


def _forget_all() -> None:
    """A forked child's copies of the pipes would keep its parent's workers alive."""
    for worker in _workers.copy().values():
        if worker._process is not None:
            worker._process.close_pipes()
    _workers.clear()


atexit.register(stop_all)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
