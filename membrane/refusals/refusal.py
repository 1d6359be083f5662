"""A refused call, the explanation of one, and the words that explanations share."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pyopencl as cl

from ..boundary import driver
from ..boundary.driver import native, typed
from ..boundary.wrapper import Wrapper


class Refusal:
    def __init__(
        self, routine: str, code: int | None, message: str, arguments: Mapping[str, Any]
    ) -> None:
        self.routine, self.code = routine, code  # no code unless the error is one of OpenCL's
        self.message = message  # pyopencl's own
        self.arguments = arguments  # by name; those that were left out are missing

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def get(self, name: str, default: Any = None) -> Any:
        value = self.arguments.get(name)
        return default if value is None else value

    def objects(self) -> list[Wrapper]:
        """Return the OpenCL objects among its arguments."""
        return [*_wrappers_in(dict(self.arguments))]

    @property
    def device(self) -> cl.Device:
        """That of its queue."""
        return driver.device_of(native_behind(self["queue"]))

    @property
    def devices(self) -> list[cl.Device]:
        """Those of its context."""
        return devices_of(native_behind(self["context"]))


def _wrappers_in(value: object) -> Iterator[Wrapper]:
    if isinstance(value, Wrapper):
        yield value
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _wrappers_in(each)


class Explanation(NamedTuple):
    fact: str  # the rule that is broken, with the numbers
    remedy: str  # a sentence

    def __str__(self) -> str:
        return f"{self.fact}; {self.remedy[0].lower()}{self.remedy[1:].removesuffix('.')}"


def native_behind(obj: object) -> Any:
    """Raise LookupError if another thread has released it."""
    if (found := obj._mb_native if isinstance(obj, Wrapper) else obj) is None:
        raise LookupError(obj)
    return found


def devices_of(context: native.Context) -> list[cl.Device]:
    return typed(driver.context_info(context, cl.context_info.DEVICES), list)


def flags_of(memory: object) -> int:
    return typed(driver.memory_info(native_behind(memory), cl.mem_info.FLAGS), int)


def flag_names(flags: int, among: str) -> list[str]:
    """Return those of some names of `mem_flags` that are set."""
    return [name for name in among.split() if flags & getattr(cl.mem_flags, name)]


def in_bytes(size: int) -> str:
    return f"{size:,} byte{'s' * (size != 1)}"


def rounded_up(value: int, step: int) -> int:
    return -(-value // step) * step


def a_type(value: object) -> str:
    """Return such as ``a float`` or ``an Array``."""
    name = type(value).__name__
    return "None" if value is None else f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"
