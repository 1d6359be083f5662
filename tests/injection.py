"""Make something happen at each line or instruction of membrane's own code, one at a time."""

import gc
import itertools
import os
import sys

import membrane

OURS = os.path.dirname(membrane.__file__)


def _is_counted(frame, but_for):
    if not frame.f_code.co_filename.startswith(OURS):
        return False
    while but_for and frame is not None:
        if frame.f_code.co_name in but_for:
            return False
        frame = frame.f_back
    return True


def inject_at(step, number, injection, action, but_for=()):
    """Run `action` with `injection` before its step `number`. Tell whether it got that far.

    The steps inside the functions that `but_for` names do not count.
    """
    steps = itertools.count()
    reached = []

    def trace(frame, event, arg):
        if reached or not _is_counted(frame, but_for):
            return None
        frame.f_trace_opcodes = step == "opcode"
        if event == step and next(steps) == number:
            reached.append(number)
            injection()
        return trace

    def traced():
        # In a generator, since an exception injected into an `except` clause can leave the
        # thread's "exception being handled" set for good.
        yield action()

    previous = sys.gettrace()
    sys._getframe().f_trace_opcodes = step == "opcode"  # Python 3.12 needs to be told in advance
    sys.settrace(trace)
    try:
        list(traced())
    finally:
        sys.settrace(previous)
        trace = None  # it refers to itself
    return bool(reached)


def sweep(scenario, step="opcode", stride=1):
    """Call `scenario` with a function `run(injection, action)`, until no step is left."""
    for number in itertools.count(0, stride):
        fired = []

        def run(injection, action, number=number, fired=fired):
            inject_at(step, number, lambda: (fired.append(True), injection()), action)

        scenario(run)
        if not fired:
            assert number > 3
            return


class Garbage:
    def __del__(self):
        self.action()


def collecting(action):
    """A collection, in which a finalizer does `action`."""

    def injection():
        garbage = Garbage()
        garbage.cycle, garbage.action = garbage, action
        del garbage
        gc.collect(0)

    return injection


def steps_of(action, only=None, but_for=()):
    """Count the lines of membrane's that `action` runs: a measure of cost that needs no clock."""
    count = itertools.count()

    def trace(frame, event, arg):
        if only in (None, event):
            next(count)
        return trace if _is_counted(frame, but_for) else None

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(previous)
    return next(count)


def interrupted(run, action, error=TimeoutError):
    """Run `action` with an exception injected, and check that this very exception comes out."""
    raised, arrived = [], []

    def injection():
        raised.append(error())
        raise raised[0]

    try:
        run(injection, action)
    except error as caught:
        arrived.append(caught)
    assert arrived == raised
    for each in raised:
        each.__traceback__ = None
    return bool(raised)
