"""Open Oclgrind's own debugger at one work-item of a capture.

Oclgrind reads its commands from standard input, and has no option for a first one. So it runs in
another process, and the user's commands are passed on after the ones that choose the work-item.
"""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from attrs import evolve

from ..workers import python
from . import oclgrind
from .capture import Capture, Header, Sizes, header_file
from .experiments.simulation import small_group
from .simulator import Simulator

# Oclgrind shows no prompt on a pipe. Its answer to this unknown command says that it is ready.
_READY = "membrane-is-waiting"
_CAPTURE = "capture"


def debug(capture: Capture, item: Sizes, library: str, definitions: str) -> bool:
    """`definitions` are those of the real device's macros. Return whether the kernel has begun."""
    # In a header, since the debugger lists the source by its lines whatever #line says.
    source = capture.source
    options = f"{source.options} -include {header_file(len(source.headers))}"
    source = evolve(source, options=options, headers=(*source.headers, Header("", definitions)))
    group = capture.local_size or small_group(capture.global_size)
    offset = capture.global_offset or (0,) * len(item)  # Oclgrind's command counts from that
    ids = " ".join(str(at - start) for at, start in zip(item, offset, strict=True))
    variables = {
        k: v for k, v in os.environ.items() if not k.startswith(("OCLGRIND_", "MEMBRANE_"))
    }
    variables |= oclgrind.as_only_driver(library)
    variables |= {"OCLGRIND_INTERACTIVE": "1", "PYOPENCL_NO_CACHE": "1", "PYTHONWARNINGS": "ignore"}
    with tempfile.TemporaryDirectory(prefix="membrane-") as folder:
        Path(folder, _CAPTURE).write_bytes(
            pickle.dumps(evolve(capture, source=source, local_size=group))
        )
        command = python.calling(f"{__name__}:simulate", folder)
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=variables,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # at its prompt, Ctrl-C would end it
        )
        try:
            return _converse(process, ids)
        finally:
            process.kill()  # after its own "quit", Oclgrind would run the rest of the grid
            process.communicate()


def _converse(process: subprocess.Popen[str], ids: str) -> bool:
    def send(command: str) -> Iterator[str]:
        """Yield the lines of the reply. Raise EOFError if the launch has ended."""
        assert process.stdout is not None
        with suppress(OSError):
            print(command, _READY, sep="\n", file=process.stdin, flush=True)
        while True:
            try:
                line = process.stdout.readline()
            except KeyboardInterrupt:  # that ends a "continue", except on Windows
                process.send_signal(signal.SIGTERM if os.name == "nt" else signal.SIGINT)
                continue
            if not line:
                raise EOFError
            if f"'{_READY}'" in line:
                return
            yield line

    opening: list[str] = []
    try:
        opening += send(f"workitem {ids}")
    except EOFError:
        print("".join(opening), end="", file=sys.stderr)
        return False
    with suppress(EOFError):
        for command in _commands():
            for line in send(command):
                print(line, end="", flush=True)
    return True


def _commands() -> Iterator[str]:
    yield "next"  # to the work-item's first line
    while True:
        try:
            words = input("(oclgrind) " if sys.stdin.isatty() else "").split()
        except KeyboardInterrupt:
            print()
            continue
        if words[:1] in (["quit"], ["q"]):
            return
        # That one asks whether to delete all breakpoints, and would take `_READY` for a "no".
        yield "delete\ny" if words in (["delete"], ["d"]) else " ".join(words)


def simulate(folder: str) -> None:
    """Run in the other process."""
    threading.Thread(target=_end_with, args=[psutil.Process(os.getppid())], daemon=True).start()
    simulator = Simulator(Path(folder))
    del os.environ["OCLGRIND_LOG"]  # an invalid access is to be shown, and stops the debugger there
    simulator.open("oclgrind")
    simulator.load(pickle.loads(Path(folder, _CAPTURE).read_bytes()))
    simulator.simulate()
    print("The launch has ended.")


def _end_with(parent: psutil.Process) -> None:
    parent.wait()
    os._exit(0)
