"""Tell whether C code still owns an object whose wrapper was dropped.

A kernel may go on naming such an object. The driver's count is the only evidence, and the last
moment to read it is while the wrapper is being freed.
"""

from __future__ import annotations

from typing import Any

from ..registry import process
from ..registry.records import Record
from ..registry.storage import Storage


class BindableRecord(Record):
    __slots__ = ()

    exposed = False  # its address was read

    def driver_count(self) -> int:
        """Return the driver's count of references that are not known to be passing ones."""
        raise NotImplementedError

    def vacate(self) -> None:
        if self.exposed and self.owners and not process.exiting:
            self.exposed = False
            if self.driver_count() > 1:
                self.survivors += (Storage,)
        super().vacate()


def expose_bindable(self: Any) -> None:
    self._mb_record.exposed = True
