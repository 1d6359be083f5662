"""Types for the public functions' signatures. Only a type checker imports this.

To a checker a wrapper is the pyopencl class that it stands for, as it is to ``isinstance``.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import pyopencl as cl
from pyopencl._cl import MemoryMap, MemoryPool, SVMPool, _Program
from pyopencl.array import Array
from pyopencl.tools import AllocatorBase, SVMAllocator

Memory: TypeAlias = cl.MemoryObjectHolder | cl.SVMPointer
AnyProgram: TypeAlias = cl.Program | _Program
_Other: TypeAlias = (
    cl.Platform | cl.Device | cl.Context | cl.CommandQueue | cl.Sampler | cl.Kernel | cl.Event
)
_Helper: TypeAlias = MemoryMap | MemoryPool | SVMPool | AllocatorBase | SVMAllocator

Listed: TypeAlias = Memory | cl.Program | _Other  # what live() returns
Plain: TypeAlias = Memory | _Other | _Helper  # those whose native object has the same class
Subject: TypeAlias = Plain | AnyProgram | Array
Subjects: TypeAlias = Subject | Sequence[Subject | Sequence[Subject]]
