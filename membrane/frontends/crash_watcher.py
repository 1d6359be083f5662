"""Outlive a program, pass on the stack of its crash, and have its report given.

Usage: python crash_watcher.py FOLDER PACKAGE COMMAND...

A process that has crashed cannot be trusted to run Python. Its ``faulthandler`` writes to this
one's standard input, which ends when it does. If it gets to its own report, it removes FOLDER.
This file is run as a script, and imports nothing of membrane's.
"""

import os
import sys
from collections.abc import Iterable, Iterator

CRASHED = "crashed"  # is added to the command if there was a stack


def without_own_frames(stack: Iterable[str], package: str) -> Iterator[str]:
    """Leave out the frames in `package`, those before the program's, and threads with no other."""
    own = '  File "' + package.encode("ascii", "backslashreplace").decode()
    heading, is_before_program = "", False
    for line in stack:
        if line.startswith(("Thread ", "Current thread ", "Stack ")):
            heading, is_before_program = line, False
        elif line.startswith(own) and " in <launch of " not in line:
            is_before_program |= 'launcher.py"' in line
        elif line.strip() and not (is_before_program or line.startswith("Extension modules")):
            yield heading + line.rstrip("\n") + "\n"
            heading = ""


def main(folder: str, package: str, *command: str) -> None:
    if hasattr(os, "fork") and os.fork():  # so that the program has no child to wait for
        os._exit(0)
    has_stack = False
    for line in without_own_frames(sys.stdin, package):
        has_stack = True
        print(line, end="", file=sys.stderr, flush=True)
    if os.path.isdir(folder):
        import subprocess  # only now, since every run waits for this script to start

        subprocess.run([*command, *([CRASHED] if has_stack else [])], check=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
