"""The program's side of the workers that run kernels. `membrane run` loads this before NumPy."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

from attrs import define, frozen

from ..findings.streams import complain
from ..registry.frames import ignoring, is_own_failure
from ..workers.messages import Lost, Raised
from ..workers.process import Worker
from . import oclgrind
from .skips import NotReplayedError, Skip

LONGEST_START = 60.0  # seconds, like the next three
_QUIET, _BETWEEN_MESSAGES, _POLL = 5.0, 30.0, 0.1
# Oclgrind is stopped after so many bytes of its log, or so many invalid accesses. It logs far more
# races than that for a correct loop around atomic_cmpxchg.
_LONGEST_LOG, _MOST_INVALID = 16 << 20, 1000
_MOST_FAILED_STARTS = 2
# A worker that is killed must leave no lock in pyopencl's cache. It has no use for NumPy's threads.
_VARIABLES = {"PYOPENCL_NO_CACHE": "1", "OPENBLAS_NUM_THREADS": "1"}
_WAITING_FOR = {  # by method
    "open": "a worker process to start",
    "errors": "the compiler",
    "may_have_variables": "the compiler",
    "prepare": "the compiler, and the copy of the arguments",
    "launch": "one of several runs of the kernel",
    "simulate": "Oclgrind",
}


@frozen
class DeviceName:
    """Identifies a device to another process."""

    platform: str
    name: str
    index: int = 0  # among those of its platform, since several may have that name


class OpenedDevice(NamedTuple):
    name: DeviceName
    is_cpu: bool  # or Oclgrind. There a crash or a hang costs only the worker, and no display


@define
class _Progress:
    subject: str
    start: float
    next_message: float = _QUIET  # in seconds from the start

    def tell(self, method: str) -> None:
        if (spent := time.monotonic() - self.start) >= self.next_message:
            self.next_message = spent + _BETWEEN_MESSAGES
            awaited = _WAITING_FOR.get(method, "the device")
            complain(f"the replay of {self.subject} has taken {spent:.0f} s, and awaits {awaited}")


_progress: list[_Progress] = []


@contextmanager
def announcing(subject: str) -> Iterator[None]:
    """Say on stderr what this block is waiting for, if it takes long."""
    try:
        _progress[:] = [_Progress(subject, time.monotonic(), _QUIET)]
        yield
    finally:
        _progress.clear()


class RemoteRunner:
    """Calls a `runner.Runner` in a worker, which is started again whenever it is lost."""

    def __init__(
        self, service: str, device: DeviceName | str, variables: Mapping[str, str]
    ) -> None:
        """A `device` that is a str is in the form of PYOPENCL_CTX."""
        self._service, self._device, self._variables = service, device, variables
        self.worker: Worker | None = None
        self._opened: OpenedDevice | None = None  # by that worker
        self._request = "", 0.0  # the latest method, and when it was sent
        self._failed_starts: list[str] = []

    def start(self) -> None:
        """Begin to start it, unless it is running. Raise NotReplayedError if it cannot be."""
        if self.worker is not None and self.worker.is_usable:
            return
        self.stop()
        if len(self._failed_starts) >= _MOST_FAILED_STARTS:
            raise NotReplayedError(Skip.NO_WORKER, self._failed_starts[-1])
        # The program's own settings for Oclgrind could make it wait for input, or overwrite a log.
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("MEMBRANE_", "PYOPENCL_BUILD_OPTIONS"))
            if not name.startswith("OCLGRIND_") or name.endswith(("SIZE", "_DIR"))
        }
        try:
            self.worker = Worker(self._service, {**kept, **_VARIABLES, **self._variables})
        except OSError as error:
            if not is_own_failure(error):
                raise
            raise self._failed(str(error.strerror)) from None
        self.worker.send("open", self._device)

    def _failed(self, detail: str) -> NotReplayedError:
        self.stop()
        self._failed_starts.append(detail)
        return NotReplayedError(Skip.NO_WORKER, detail)

    def device(self) -> DeviceName:
        return self.opened().name

    def opened(self) -> OpenedDevice:
        """Wait until it has opened its device."""
        self.start()
        if self._opened is None:
            self._request = "open", time.monotonic()
            try:
                reply = self.receive(LONGEST_START)
            except NotReplayedError as error:
                raise self._failed(error.detail) from None
            if isinstance(reply, Lost):
                raise self._failed(reply.detail)
            self._opened, self._failed_starts = reply, []
        assert self._opened is not None
        return self._opened

    def call(self, seconds: float, method: str, *arguments: object) -> Any:
        """Return the reply. Raise NotReplayedError if there is none."""
        self.begin(method, *arguments)
        if isinstance(reply := self.receive(seconds), Lost):
            raise NotReplayedError(Skip.NO_WORKER, reply.detail)
        return reply

    def begin(self, method: str, *arguments: object) -> None:
        self.device()
        assert self.worker is not None
        self._request = method, time.monotonic()
        self.worker.send(method, *arguments)

    def receive(self, seconds: float) -> Any:
        """Return the reply, for which it has `seconds` since the request, or else a `Lost`."""
        assert self.worker is not None
        reply = self._await(self.worker, self._request[1] + seconds)
        if isinstance(reply, Lost):
            self.stop()
            if reply.was_killed:  # so it says nothing of the kernel
                raise NotReplayedError(Skip.NO_WORKER, reply.detail)
        elif isinstance(reply, Raised):
            reason = Skip.NO_DEVICE_ROOM if reply.name == "MemoryError" else Skip.REFUSED
            raise NotReplayedError(reason, reply.text)
        elif isinstance(reply, NotReplayedError):
            raise reply.copy()
        return reply

    def _await(self, worker: Worker, deadline: float) -> Any:
        while not worker.wait(min(_POLL, deadline - time.monotonic())):
            if self._should_give_up(deadline):
                break
            for each in _progress:
                each.tell(self._request[0])
        return worker.reply()

    def _should_give_up(self, deadline: float) -> bool:
        return time.monotonic() >= deadline

    def release(self) -> None:
        """Have it give back the memory of a capture, which the program may need next."""
        if self._opened is not None and self.worker is not None and self.worker.is_usable:
            self.call(LONGEST_START, "release")

    def stop(self) -> None:
        worker, self.worker, self._opened = self.worker, None, None
        if worker is not None:
            worker.stop()


class RemoteSimulator(RemoteRunner):
    """Calls a `simulator.Simulator`, and keeps what Oclgrind has logged of the latest request."""

    log, _log_start = "", 0
    is_log_full = False

    def __init__(self, library: str, finds_races: bool) -> None:
        variables = oclgrind.settings(library, finds_races)
        super().__init__("membrane.replay.simulator:Simulator", "oclgrind", variables)

    def begin(self, method: str, *arguments: object) -> None:
        self.device()
        self.log, self._log_start, self.is_log_full = "", self._log_size(), False
        super().begin(method, *arguments)

    def _should_give_up(self, deadline: float) -> bool:
        log = self.worker.text_of(oclgrind.LOG, self._log_start) if self.worker else ""
        self.is_log_full = len(log) > _LONGEST_LOG or log.count("\nInvalid ") > _MOST_INVALID
        return self.is_log_full or super()._should_give_up(deadline)

    def _await(self, worker: Worker, deadline: float) -> Any:
        reply = super()._await(worker, deadline)
        self.log = worker.text_of(oclgrind.LOG, self._log_start)
        if self._log_size() > _LONGEST_LOG:
            self.stop()  # only a new worker has an empty log
        return reply

    def _log_size(self) -> int:
        with ignoring(OSError):
            return (self.worker.folder / oclgrind.LOG).stat().st_size if self.worker else 0
        return 0


_runners: dict[object, RemoteRunner] = {}


def new_on_device(device: DeviceName | str) -> RemoteRunner:
    """Oclgrind may be named even though programs cannot see it."""
    is_oclgrind = isinstance(device, str) and device.lower() == "oclgrind"
    library = oclgrind.library() if is_oclgrind else None
    variables = {} if library is None else oclgrind.as_only_driver(library)
    return RemoteRunner("membrane.replay.runner:Runner", device, variables)


def on_device(device: DeviceName | str) -> RemoteRunner:
    return _runners.get(device) or _runners.setdefault(device, new_on_device(device))


def simulator(library: str, finds_races: bool) -> RemoteSimulator:
    new = RemoteSimulator(library, finds_races)
    return cast(RemoteSimulator, _runners.setdefault((library, finds_races), new))


def stop_all() -> None:
    for each in _runners.copy().values():
        each.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_runners.clear)
