"""What the checks are asked to do beyond their default."""

from __future__ import annotations

from typing import NamedTuple


class CheckOptions(NamedTuple):
    replay: str = "sample"  # or "all" or "none"
    nan: bool = False
    compare: str | None = None  # a device, in the form of PYOPENCL_CTX
    save_launches: str | None = None  # a folder, by its absolute path
