"""Run steps in a worker, so that a driver which crashes or hangs costs only one of them."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..workers.messages import Lost, Raised
from ..workers.process import Worker

Answer = dict[str, Any]  # if its step has failed, it has the key "problem"


def answers(
    task: str,
    steps: Sequence[str],
    longest_step: float,
    deadline: float,
    variables: Mapping[str, str] | None = None,
) -> Iterator[Answer]:
    """Yield one for each step, or fewer if the `deadline` passes. `tasks.py` has the tasks."""
    # The user's own switches would change what the samples show.
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MEMBRANE_", "PYOPENCL_TEST")) or name == "MEMBRANE_OCLGRIND"
    }
    kept.update(variables or {})
    worker = None
    try:
        for step in steps:
            if (left := deadline - time.monotonic()) <= 0:
                return
            worker = worker or Worker("membrane.doctor.tasks", kept, is_plain=task != "sample")
            reply = worker.call(min(longest_step, left), task, step)
            if isinstance(reply, Lost):
                worker.stop()
                worker = None
                if not reply.has_hung:
                    yield {"problem": reply.detail}
                elif longest_step <= left:
                    yield {"problem": f"it gave no answer in {longest_step:.0f} s"}
            else:
                yield {"problem": _in_brief(reply)} if isinstance(reply, Raised) else reply
    finally:
        if worker is not None:
            worker.stop()


def _in_brief(error: Raised) -> str:
    lines = [line.strip() for line in error.text.splitlines() if line.strip()]
    of_compiler = [line for line in lines[1:] if "error" in line.lower()]
    first = " - ".join(dict.fromkeys("".join(lines[:1]).split(" - ")))  # pyopencl repeats itself
    return f"{error.name}: {' '.join([first, *of_compiler[:1]])[:300]}"
