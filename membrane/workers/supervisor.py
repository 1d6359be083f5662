"""Start a worker, pass the program's signals on to it, and clean up when the program has gone.

Usage: python supervisor.py FOLDER LEFTOVERS COMMAND...

A worker cannot do this itself, since a driver may run an endless kernel with the GIL held. This
file is run as a script, and imports nothing of membrane's.
"""

import glob
import os
import shutil
import subprocess
import sys
import threading
from contextlib import suppress

# From the program. Any other byte is for the worker.
STOP, KILL = b"s", b"k"  # for a worker that is idle, and for one that is busy
ENDED = b"\1"  # to the program
STATUS, STDERR = "status", "stderr"  # files in the folder
_GRACE = 2.0  # seconds


def main(folder: str, leftovers: str, *command: str) -> None:
    """`leftovers` is a glob of the files that a program leaves if it is killed."""
    if hasattr(os, "fork") and os.fork():  # so that the program has no child to wait for
        os._exit(0)
    with open(os.path.join(folder, STDERR), "wb") as errors:
        worker = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stderr=errors)
    assert worker.stdin is not None
    watcher = threading.Thread(target=_report_end, args=(worker, folder))
    watcher.start()
    while (byte := os.read(0, 1)) not in (STOP, KILL, b""):
        with suppress(OSError):
            worker.stdin.write(byte)
    worker.stdin.close()
    if byte == STOP:
        watcher.join(_GRACE)
    worker.kill()
    watcher.join()
    shutil.rmtree(folder, ignore_errors=True)
    for path in glob.glob(leftovers) if not byte else ():
        with suppress(OSError):
            os.remove(path)


def _report_end(worker: "subprocess.Popen[bytes]", folder: str) -> None:
    status = worker.wait()
    with suppress(OSError), open(os.path.join(folder, STATUS), "w") as file:
        file.write(str(status))
    with suppress(OSError):  # the program has gone
        os.write(1, ENDED)


if __name__ == "__main__":
    main(*sys.argv[1:])
