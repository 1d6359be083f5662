"""Replace a function of ``os`` by one that programs can use in the same ways."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import update_wrapper


class _Builtin:
    """A Python function would become a method in a class, as after ``_close = os.close``."""

    def __init__(self, name: str, function: Callable[..., object]) -> None:
        update_wrapper(self, getattr(os, name))
        self.__module__, self._name, self._function = "os", name, function

    def __call__(self, *args: object, **named: object) -> object:
        return self._function(*args, **named)

    def __reduce__(self) -> str:
        """Be pickled by name, as for ``pool.submit(os._exit, 1)``."""
        return self._name


def replace_in_os(**functions: Callable[..., object]) -> None:
    for name, function in functions.items():
        setattr(os, name, _Builtin(name, function))
