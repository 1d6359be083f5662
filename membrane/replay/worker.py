"""The main loop of a worker process. It has plain pyopencl, and ends when its program does."""

from __future__ import annotations

import os
import queue
import shutil
import sys
import tempfile
import threading
from pathlib import Path
from typing import NoReturn

from .messages import REPLY, REQUEST, SIGNAL, NotReplayedError, Skip, read_message, write_message


def main(folder: Path) -> NoReturn:
    # On Windows a DLL that inspects stdin as it loads would wait for a thread that reads there.
    requests, pipe = queue.SimpleQueue[bytes](), os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_listen, args=(pipe, requests, folder), daemon=True).start()
    if sys.platform == "win32":
        import ctypes

        ctypes.windll.kernel32.SetErrorMode(0x8003)  # a crash is to open no dialog
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash here is a result
    # It is outside the folder, since Windows cannot remove a file that is open.
    replies, printed = os.dup(1), tempfile.TemporaryFile(buffering=0)
    os.dup2(printed.fileno(), 1)
    (folder / "pid").write_text(str(os.getpid()))

    from .runner import Runner

    runner = Runner(folder, printed)
    while True:
        requests.get()
        method, arguments = read_message(folder / REQUEST)
        try:
            reply = getattr(runner, method)(*arguments)
        except NotReplayedError as error:
            reply = error
        except Exception as error:
            reply = NotReplayedError(Skip.REFUSED, str(error))
        write_message(folder / REPLY, reply)
        del arguments, reply
        os.write(replies, SIGNAL)


def _listen(pipe: int, requests: queue.SimpleQueue[bytes], folder: Path) -> NoReturn:
    """The pipe closes however the program ends. A kernel may be running then."""
    try:
        while signal := os.read(pipe, 1):
            requests.put(signal)
        os.chdir(folder.parent)  # Windows cannot remove the current folder
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        os._exit(0)
