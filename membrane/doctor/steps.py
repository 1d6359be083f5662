"""Run steps in a child process, so that a driver which crashes or hangs costs only one of them."""

from __future__ import annotations

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

Answer = dict[str, Any]  # if its step has failed, it has the key "problem"

MARK = "membrane-answer "  # a driver may print too
_CHILD = Path(__file__).with_name("child.py")


def answers(
    task: str,
    steps: Sequence[str],
    longest_step: float,
    deadline: float,
    variables: Mapping[str, str] | None = None,
) -> Iterator[Answer]:
    """Yield one for each step, or fewer if the `deadline` passes. `child.py` has the tasks."""
    done = 0
    while done < len(steps) and time.monotonic() < deadline:
        for answer in _of_one_child(task, steps[done:], longest_step, deadline, variables or {}):
            done += 1
            yield answer


def _of_one_child(
    task: str, steps: Sequence[str], longest_step: float, deadline: float, given: Mapping[str, str]
) -> Iterator[Answer]:
    # The user's own switches would change what the samples show.
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MEMBRANE_", "PYOPENCL_TEST")) or name == "MEMBRANE_OCLGRIND"
    }
    lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    with tempfile.TemporaryFile() as errors:
        child = subprocess.Popen(
            [sys.executable, "-W", "ignore", str(_CHILD), task, *steps],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            env={**kept, **given},
        )
        threading.Thread(target=_read, args=(child.stdout, lines), daemon=True).start()
        try:
            for _ in steps:
                left = deadline - time.monotonic()
                try:
                    line = lines.get(timeout=max(min(longest_step, left), 0))
                except queue.Empty:
                    if longest_step <= left:
                        yield {"problem": f"it gave no answer in {longest_step:.0f} s"}
                    return
                if line is None:
                    yield {"problem": _how_it_ended(child.wait(), errors)}
                    return
                yield json.loads(line)
        finally:
            child.kill()
            with suppress(subprocess.TimeoutExpired):  # it may be stuck inside the kernel's driver
                child.wait(1)


def _read(stream: IO[bytes], lines: queue.SimpleQueue[bytes | None]) -> None:
    with stream:
        for line in stream:
            if answer := line.partition(MARK.encode())[2]:
                lines.put(answer)
    lines.put(None)


def _how_it_ended(status: int, errors: IO[bytes]) -> str:
    errors.seek(0)
    last = errors.read().decode(errors="replace").strip().splitlines()[-1:]
    if status < 0:
        return f"it crashed ({signal.strsignal(-status)})"
    return f"it ended with status {status}" + "".join(f": {line[:200]}" for line in last)
