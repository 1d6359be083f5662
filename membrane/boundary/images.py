"""Images and their descriptors."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any, cast

import pyopencl as cl

from ..registry import records
from ..registry.records import Record
from .crossing import Call, argument
from .memory import ClMemRecord, MemoryObject, as_size
from .mirror import constructor, mirror, native_patches
from .native import raw
from .wrapper import Wrapper, record_type

_Descriptor = raw.ImageDescriptor


def _set_buffer(self: Any, buffer: Any) -> None:
    call = Call("ImageDescriptor.buffer")
    call.invoke(_Descriptor.members["buffer"].fset, (self, buffer), {})
    if isinstance(self, ImageDescriptor):
        self._mb_buffer = call.operands[0]._mb_record if call.operands else None


def _set_shape(self: Any, shape: Any) -> None:
    _Descriptor.members["shape"].fset(self, shape)
    self._mb_shape = tuple(shape)


class ImageDescriptor(_Descriptor.cls):  # type: ignore[misc,name-defined]
    # Remembers what the native class takes but does not give back.
    __doc__, __module__ = _Descriptor.cls.__doc__, _Descriptor.cls.__module__
    _mb_buffer: Record | None = None
    _mb_shape: tuple[int, ...] = ()

    shape = property(_Descriptor.shape, _set_shape)


if _Descriptor.exists:
    native_patches.append((_Descriptor.cls, "buffer", property(_Descriptor.buffer, _set_buffer)))


@mirror(raw.Image, info=(raw.Image.get_image_info, cl.image_info))
class Image(MemoryObject):
    __slots__ = ()
    _mb_type = record_type("Image", records.IMAGE, ClMemRecord)

    __init__ = raw.Image.members["__init__"]  # Python code that ends in _custom_init

    @staticmethod
    def _custom_init(h: Any, *args: Any, **kwargs: Any) -> None:
        call = Call("Image")
        shape = argument(args, kwargs, 3, "desc") or kwargs.get("shape")
        buffer = getattr(shape, "_mb_buffer", None)
        if buffer is not None:
            call.take_bound(buffer, "the descriptor's buffer")
            call.held += [operand._mb_share(call) for operand in call.operands]
        if not isinstance(h, Wrapper):  # an old subclass
            call.run(raw.Image._custom_init, [h, *call.cross(args, kwargs, {})], kwargs)
            return

        def make(*args: Any, **kwargs: Any) -> Any:
            native = raw.Image.cls.__new__(raw.Image.cls)
            raw.Image._custom_init(native, *args, **kwargs)
            return native

        size = 0
        flags = as_size(argument(args, kwargs, 1, "flags"))
        if buffer is None and not flags & cl.mem_flags.USE_HOST_PTR:
            with suppress(cl.Error, AttributeError, TypeError):
                extents: Any = getattr(shape, "_mb_shape", shape)
                pixels = math.prod([int(extent) for extent in extents])
                size = pixels * argument(args, kwargs, 2, "format").itemsize
        MemoryObject._mb_allocate(cast(Image, h), call, size, make, args, kwargs)

    def _mb_parent(self, native: Any) -> Any:
        with suppress(cl.Error, AttributeError):  # images have no buffers before OpenCL 1.2
            return raw.Image.get_image_info(native, cl.image_info.BUFFER)


@mirror(raw.GLRenderBuffer)
class GLRenderBuffer(MemoryObject):
    __slots__ = ()
    _mb_type = record_type("GLRenderBuffer", records.IMAGE, ClMemRecord)

    __init__ = constructor(raw.GLRenderBuffer)


@mirror(raw.GLTexture)
class GLTexture(Image):
    __slots__ = ()
    _mb_type = record_type("GLTexture", records.IMAGE, ClMemRecord)

    __init__ = constructor(raw.GLTexture)
