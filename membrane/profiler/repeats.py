"""Count the builds, and the kernels, that a line makes although it has made them before."""

from __future__ import annotations

import re
from typing import Any

import pyopencl as cl

from ..boundary.build_inputs import text_of
from ..boundary.objects.kernels import spared_time
from ..boundary.objects.programs import native_of_program
from ..registry.frames import ignoring
from ..registry.listeners import DriverCall

_MOST_SEEN = 10_000
_MEASURED = range(3, 6)  # the repeats at which plain pyopencl's time for a kernel is taken
_NUMBER = re.compile(r"(?<![\w.])-?\.?\d[\w.]*(?:(?<=[eE])[-+]\d\w*)?")


class Repeats:
    """Those of one line and its callers."""

    def __init__(self) -> None:
        self.count = self._spent = 0
        self._seen: set[int] = set()
        self._spared: list[int] = []

    @property
    def time(self) -> int:
        """In nanoseconds, with what they would also take in plain pyopencl."""
        return self._spent + self.count * min(self._spared, default=0)

    def _add(self, identity: int, call: DriverCall) -> bool:
        """Return whether it is a repeat."""
        if identity in self._seen:
            self.count += 1
            self._spent += call.returned - call.called
            return True
        if len(self._seen) < _MOST_SEEN:
            self._seen.add(identity)
        return False

    def add_build(self, call: DriverCall, program: Any, source: Any, options: object) -> None:
        if isinstance(source, str | bytes) and native_of_program(program) is not None:
            with ignoring(cl.Error):
                devices = [each.int_ptr for each in program.get_info(cl.program_info.DEVICES)]
                shape = _NUMBER.sub("0", f"{text_of(source)} {options}")
                self._add(hash((shape, *devices)), call)

    def add_kernel(self, call: DriverCall, kernel: Any, program: object) -> None:
        if getattr(kernel, "_mb_native", None) is not None:  # or there is none of that name
            serial = getattr(program, "_mb_record", kernel._mb_record).serial  # addresses recur
            if self._add(serial, call) and self.count in _MEASURED:
                self._spared.append(spared_time(kernel))
