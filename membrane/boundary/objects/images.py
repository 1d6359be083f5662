"""Images and their descriptors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import pyopencl as cl

from ...registry import lifecycle, listeners, records
from ...registry.records import View
from .. import driver, redzones
from ..crossing import Call, argument, as_size
from ..driver import native, typed
from ..redzones import size_of
from ..refused import on_error
from ..wrapper import Wrapper, native_of, record_type, refuse, wraps_native
from .bindings import Binding, ParentReference, binding_of
from .memory import Memory, MemoryObject, gl_constructor

_TYPE = cl.mem_object_type


def set_descriptor_buffer(self: native.ImageDescriptor, buffer: object) -> None:
    call = Call("ImageDescriptor.buffer")
    call.invoke(driver.descriptor_buffer.__set__, (self, buffer), {})
    if isinstance(self, ImageDescriptor):
        self._mb_buffer = binding_of(call.operands[0]) if call.operands else None


def _remembering(name: str, member: property) -> property:
    def setter(self: ImageDescriptor, values: Sequence[int] | None) -> None:
        try:
            member.__set__(self, values)
        except Exception as error:
            on_error(error, f"ImageDescriptor.{name}", lambda: {name: values})
            raise
        setattr(self, f"_mb_{name}", () if values is None else tuple(values))

    return property(member.fget, setter)


class ImageDescriptor(native.ImageDescriptor):
    # Remembers what the native class takes but does not give back.
    __doc__, __module__ = native.ImageDescriptor.__doc__, native.ImageDescriptor.__module__
    _mb_buffer: Binding | None = None
    _mb_shape: tuple[int, ...] = ()
    _mb_pitches: tuple[int, ...] = ()

    shape = _remembering("shape", driver.descriptor_shape)
    pitches = _remembering("pitches", driver.descriptor_pitches)

    def _mb_sizes(self) -> dict[str, int]:
        """Return the lengths that its type of image has, by their names."""
        width, height, depth = (*self._mb_shape, 1, 1, 1)[:3]
        others = {
            _TYPE.IMAGE1D_ARRAY: {"array size": self.array_size},
            _TYPE.IMAGE2D_ARRAY: {"height": height, "array size": self.array_size},
            _TYPE.IMAGE2D: {"height": height},
            _TYPE.IMAGE3D: {"height": height, "depth": depth},
        }
        return {"width": width, **others.get(self.image_type, {})}


def _pixels(shape: object) -> int:
    """Return the number of pixels in a shape or a descriptor, or 0 if that is unknown."""
    if isinstance(shape, ImageDescriptor):
        shape = [*shape._mb_sizes().values()]
    return math.prod(map(as_size, shape)) if isinstance(shape, Sequence) else 0


def _make(*args: object, **kwargs: object) -> native.Image:
    image = native.Image.__new__(native.Image)
    driver.image_custom_init(image, *args, **kwargs)
    return image


def _parent_ref_of(binding: Binding) -> ParentReference:
    role, wrapper = "the descriptor's buffer", binding.record()
    if wrapper is None:
        return ParentReference(binding.record, *binding.survivor("Image", role))
    if wrapper._mb_native is None:
        refuse(wrapper, "Image", role)
    return typed(wrapper, Memory)._mb_parent_ref("Image")


class PixelLayout(NamedTuple):
    """The layout by which accesses to an image are given in bytes. The driver's may differ."""

    pixel: int  # bytes
    pitches: tuple[int, int]  # of a row and of a slice
    region: tuple[int, int, int]  # of the whole image, in pixels

    @property
    def size(self) -> int:
        return self.pitches[1] * self.region[2]


def _layout_of(image: native.Image, is_on_buffer: bool) -> PixelLayout:
    info = cl.image_info
    asked = info.ELEMENT_SIZE, info.ROW_PITCH, info.WIDTH, info.HEIGHT, info.DEPTH
    pixel, row, width, *others = (typed(driver.image_info(image, x), int) for x in asked)
    kind = driver.memory_info(image, cl.mem_info.TYPE)
    if kind in (_TYPE.IMAGE1D_ARRAY, _TYPE.IMAGE2D_ARRAY):
        others[kind == _TYPE.IMAGE2D_ARRAY] = typed(driver.image_info(image, info.ARRAY_SIZE), int)
    height, depth = (max(each, 1) for each in others)
    if kind != _TYPE.IMAGE2D or not is_on_buffer:  # only a buffer's pitch matters
        row = width * pixel
    return PixelLayout(pixel, (row, row * height), (width, height, depth))


def _check_fits(
    image: native.Image,
    parent: ParentReference,
    descriptor: ImageDescriptor,
    make: Callable[[], object],
) -> None:
    """If an image reaches into its buffer's redzone, let the driver judge it on one without."""
    whole, size = parent.record.allocation, parent.record.size
    if whole is not None and whole.redzone and _layout_of(image, is_on_buffer=True).size > size:
        exact = redzones.stand_in(image, size)
        try:
            driver.descriptor_buffer.__set__(descriptor, exact)
            make()
        finally:
            driver.descriptor_buffer.__set__(descriptor, parent.native)


@wraps_native(native.Image, info=(driver.image_info, cl.image_info))
class Image(MemoryObject):
    __slots__ = ()
    _mb_type = record_type("Image", records.IMAGE, View)

    __init__: Any = driver.image_init

    @staticmethod
    def _custom_init(h: Image, *args: object, **kwargs: object) -> None:
        call = Call("Image")
        shape = argument(args, kwargs, 3, "desc") or kwargs.get("shape")
        binding = getattr(shape, "_mb_buffer", None)
        parent = None if binding is None else _parent_ref_of(binding)
        if not isinstance(h, Wrapper):  # a subclass from before the import
            call.run(driver.image_custom_init, [h, *call.cross(args, kwargs)], kwargs)
        elif parent is not None:
            image = call.invoke(_make, args, kwargs)
            _check_fits(
                image,
                parent,
                typed(shape, ImageDescriptor),
                partial(call.invoke, _make, args, kwargs),
            )
            h._mb_hold_part(image, min(size_of(image), parent.record.size), parent)  # no redzone
            lifecycle.adopt(h)
        else:
            size, layout = 0, argument(args, kwargs, 2, "format")
            is_own = not as_size(argument(args, kwargs, 1, "flags")) & cl.mem_flags.USE_HOST_PTR
            if is_own and isinstance(layout, cl.ImageFormat):
                with suppress(cl.Error):  # a format whose size pyopencl does not know
                    size = _pixels(shape) * layout.itemsize
            host = argument(
                args, kwargs, 4 if isinstance(shape, native.ImageDescriptor) else 5, "hostbuf"
            )
            total = h._mb_create(call, _make, args, kwargs, size, copied=host if is_own else None)
            listeners.allocated(h, total, host)

    def _mb_layout(self) -> PixelLayout:
        image = native_of(self, "Image")
        return _layout_of(image, is_on_buffer="_mb_parent" in vars(image))

    def _mb_format(self) -> cl.ImageFormat:
        form = driver.image_info(native_of(self, "Image"), cl.image_info.FORMAT)
        return typed(form, cl.ImageFormat)

    def _mb_size(self) -> int:
        """Accesses cover the pixels alone, and not the padding that the driver's size includes."""
        return min(self._mb_record.size, self._mb_layout().size)

    def _mb_query_parent(self, image: native.Image) -> object:
        return driver.image_info(image, cl.image_info.BUFFER)


@wraps_native(native.GLRenderBuffer)
class GLRenderBuffer(MemoryObject):
    __slots__ = ()
    _mb_type = record_type("GLRenderBuffer", records.IMAGE, View)

    __init__ = gl_constructor(native.GLRenderBuffer)


@wraps_native(native.GLTexture)
class GLTexture(Image):
    __slots__ = ()
    _mb_type = record_type("GLTexture", records.IMAGE, View)

    __init__ = gl_constructor(native.GLTexture)
