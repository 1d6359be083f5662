"""Types for the public functions' signatures. Only a type checker imports this.

To a checker a wrapper is the pyopencl class that it stands for, as it is to ``isinstance``.
"""

from __future__ import annotations

from typing import TypeAlias

import pyopencl as cl
from pyopencl._cl import MemoryMap, MemoryPool, SVMPool
from pyopencl.array import Array
from pyopencl.tools import AllocatorBase, SVMAllocator

Memory: TypeAlias = cl.MemoryObjectHolder | cl.SVMPointer
Listed: TypeAlias = (
    cl.Platform | cl.Device | cl.Context | cl.CommandQueue | Memory | cl.Sampler | cl.Program
    | cl.Kernel | cl.Event
)  # fmt: skip
Helper: TypeAlias = MemoryMap | MemoryPool | SVMPool | AllocatorBase | SVMAllocator
Subject: TypeAlias = Listed | Helper | Array
