"""What happens to an exception on its way from a call to the program. Only a failure pays."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import pyopencl as cl

from ..registry.frames import drop_own_frames
from ..registry.listeners import of_refusals
from . import driver

_PLAIN, _COMPLETE = "_mb_plain_message", "_mb_is_complete"  # attributes of an error


def on_error(error: Exception, operation: str, arguments: Callable[[], Mapping[Any, Any]]) -> None:
    """Tell the listeners of a refusal, and shorten the traceback unless membrane may be at fault.

    pyopencl raises the two built-in types for a value that it cannot convert.
    """
    is_refusal = driver.error_record(error) is not None or type(error) in (TypeError, RuntimeError)
    if is_refusal and _COMPLETE not in vars(error):
        for listener in of_refusals[:]:
            listener.refused(error, operation, arguments())
    if isinstance(error, cl.Error | Warning) or _PLAIN in vars(error):
        drop_own_frames(error)


def plain_message(error: Exception) -> str:
    """Return an error's own text: without its routine and code, and without what was added."""
    what = driver.error_record(error)
    return str(vars(error).get(_PLAIN, error if what is None else what.what()))


def add_to_message(error: Exception, text: str) -> None:
    """Put `text` after an error's own, in the place of anything that was added earlier."""
    plain = vars(error)[_PLAIN] = plain_message(error)
    joint = (
        "\n"
        if "\n" in plain or text.startswith("\n")
        else "; " * (bool(plain) and not plain.endswith(": "))
    )
    message = plain + joint + text
    what = driver.error_record(error)
    error.args = (
        message
        if what is None
        else driver.native._ErrorRecord(what.routine(), what.code(), message),
    )


def as_from_driver(routine: str, code: int, message: str) -> cl.RuntimeError:
    """Return the error that pyopencl raises if the driver lacks the resources for a call.

    Nothing is added to its message.
    """
    error = cl.RuntimeError(driver.native._ErrorRecord(routine, code, message))
    vars(error)[_COMPLETE] = True
    return error
