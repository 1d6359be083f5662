"""pyopencl's compiled layer as it was before membrane patched it.

Code in the boundary reaches native objects only through `raw`, since their own attributes are
patched to lead back to the wrappers.
"""

from __future__ import annotations

import warnings
from typing import Any

import pyopencl
from pyopencl import _cl

OLDEST = (2025, 1)
NEWEST = (2026, 1)  # any patch release of it


def check_version(version: tuple[int, ...]) -> None:
    found = ".".join(map(str, version))
    supported = "pyopencl {}.{} to {}.{}".format(*OLDEST, *NEWEST)
    if version[:2] < OLDEST:
        raise ImportError(f"membrane supports {supported}, not {found}: upgrade pyopencl")
    if version[:2] > NEWEST:
        warnings.warn(
            f"membrane supports {supported}, not {found}: "
            "calls that are new in this release may go unchecked",
            RuntimeWarning,
            stacklevel=2,
        )


check_version(tuple(pyopencl.VERSION))


class Original:
    """One native class. Its attributes are the class's functions, a property giving its getter.

    A class that this build of pyopencl lacks (SVM, GL) gets an empty stand-in.
    """

    def __init__(self, name: str) -> None:
        self.title = name
        self.exists = hasattr(_cl, name)
        self.cls: Any = getattr(_cl, name) if self.exists else type(name, (), {})
        self.members: dict[str, Any] = dict(vars(self.cls))
        self._found = {
            key: member.fget if isinstance(member, property) else member
            for base in reversed(self.cls.__mro__[:-1])
            for key, member in vars(base).items()
        }

    def __getattr__(self, name: str) -> Any:
        member = self.__dict__[name] = self._found.get(name)
        return member

    def method(self, name: str) -> Any:
        """For names that an Original has itself, such as ``__call__``."""
        return self._found.get(name)


class _Raw:
    def __init__(self) -> None:
        vars(self).update(vars(_cl))

    def __getattr__(self, name: str) -> Any:
        return None


raw: Any = _Raw()
for _name in (
    "Platform Device Context CommandQueue Sampler Event NannyEvent UserEvent MemoryObjectHolder "
    "MemoryObject Buffer Image Pipe GLBuffer GLRenderBuffer GLTexture ImageDescriptor MemoryMap "
    "SVMPointer SVM SVMAllocation _Program Kernel AllocatorBase DeferredAllocator "
    "ImmediateAllocator MemoryPool PooledBuffer SVMAllocator SVMPool PooledSVM _ErrorRecord"
).split():
    setattr(raw, _name, Original(_name))


def behind(function: Any, name: str) -> Any:
    """Return the compiled method that one of pyopencl's Python methods calls by `name`."""
    function = getattr(function, "__wrapped__", function)
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return cells[name].cell_contents if name in cells else function.__globals__.get(name, function)


def is_compiled(member: object) -> bool:
    return type(member).__name__ in ("nb_func", "nb_method")
