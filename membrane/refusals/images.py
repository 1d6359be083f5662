"""Why an image could not be made, or a command on one was refused."""

from __future__ import annotations

import math
from collections.abc import Iterator

import pyopencl as cl

from ..boundary import driver
from ..boundary.objects.images import Image
from .refusal import Explanation, Refusal, flag_names, in_bytes, native_behind, rounded_up
from .transfers import triple

_TYPE = cl.mem_object_type
_ACCESS = cl.mem_flags.READ_WRITE | cl.mem_flags.WRITE_ONLY | cl.mem_flags.READ_ONLY
_IN_BYTES = "Give the pitches in bytes, or leave them out."


def _names(form: cl.ImageFormat) -> tuple[str, str]:
    order = driver.name_of(cl.channel_order, form.channel_order)
    return order, driver.name_of(cl.channel_type, form.channel_data_type)


def _spelt(form: cl.ImageFormat) -> str:
    return "({}, {})".format(*_names(form))


def _channels(order: str) -> str:
    """Return a letter for each channel that has data."""
    return "R" if order in ("INTENSITY", "LUMINANCE", "DEPTH") else order.strip("sx")


def _distance(wanted: tuple[str, str], other: tuple[str, str]) -> tuple[object, ...]:
    """The nearest format loses no channel and keeps the type. Then it adds and reorders least."""
    mine, theirs = _channels(wanted[0]), _channels(other[0])
    is_like = wanted[1].rstrip("0123456789_") == other[1].rstrip("0123456789_")
    is_plain = other[0] == theirs and "RGBA".startswith(theirs)
    return (
        len(theirs) < len(mine),
        wanted[1] != other[1],
        not is_like,
        abs(len(theirs) - len(mine)),
        wanted[0] != other[0],
        not is_plain,
        other,
    )


def unsupported_format(refusal: Refusal) -> Explanation | None:
    if not any(device.image_support for device in refusal.devices):
        return Explanation("the device has no support for images", "Use a cl.Buffer.")
    flags = refusal["flags"] & _ACCESS or cl.mem_flags.READ_WRITE
    kind, wanted = refusal["desc"].image_type, _names(refusal["format"])
    formats = driver.image_formats(native_behind(refusal["context"]), flags, kind)
    if wanted in (supported := [*map(_names, formats)]):
        return None
    access = flag_names(flags, "READ_WRITE WRITE_ONLY READ_ONLY")[0]
    fact = f"the device has no {access} {driver.name_of(_TYPE, kind)}"
    fact += f" of the format {_spelt(refusal['format'])}"
    if not supported:
        return Explanation(
            f"{fact}, nor of any other", "Use another type of image, or a cl.Buffer."
        )
    order, data_type = min(supported, key=lambda each: _distance(wanted, each))
    remedy = f"Use the nearest that it has, ({order}, {data_type})"
    if (count := len(_channels(order))) > len(_channels(wanted[0])):
        remedy += f", and pad each pixel to {count} channels"
    return Explanation(fact, f"{remedy}.")


def _limit_name(kind: int, side: str) -> str:
    if side == "array size":
        return "image_max_array_size"
    if kind == _TYPE.IMAGE1D_BUFFER:
        return "image_max_buffer_size"
    return f"image{3 if kind == _TYPE.IMAGE3D else 2}d_max_{side}"


def bad_shape(refusal: Refusal) -> Explanation | None:
    descriptor = refusal["desc"]
    for side, length in descriptor._mb_sizes().items():
        if length == 0:
            return Explanation(f"the {side} of the image is 0", "Make it at least 1.")
        name = _limit_name(descriptor.image_type, side)
        if length > (limit := max(getattr(device, name) for device in refusal.devices)):
            fact = f"the {side} of the image is {length:,}, and the device's {name} is {limit:,}"
            return Explanation(fact, "Split the image, or use a cl.Buffer.")
    return None


def bad_pitches(refusal: Refusal) -> Explanation | None:
    descriptor, pixel = refusal["desc"], refusal["format"].itemsize
    (row, plane, _), sizes = triple(descriptor._mb_pitches, 0), descriptor._mb_sizes()
    width, height = sizes["width"], sizes.get("height", 1)
    if row and (row < width * pixel or row % pixel):
        fact = f"the row pitch, {row:,}, has to be a multiple of a pixel's {in_bytes(pixel)}"
        return Explanation(f"{fact}, and at least {width * pixel:,}", _IN_BYTES)
    row = row or width * pixel
    if plane and (plane < row * height or plane % row):
        fact = f"the slice pitch, {plane:,}, has to be a multiple of the row pitch, {row:,}"
        return Explanation(f"{fact}, and at least {row * height:,}", _IN_BYTES)
    return None


def unaligned_pitch(refusal: Refusal) -> Explanation | None:
    descriptor, pixel = refusal["desc"], refusal["format"].itemsize
    if descriptor._mb_buffer is None or descriptor.image_type != _TYPE.IMAGE2D:
        return None
    row = triple(descriptor._mb_pitches, 0)[0] or descriptor._mb_sizes()["width"] * pixel
    pixels = max(map(driver.image_pitch_alignment, refusal.devices))
    if not pixels or row % (pixels * pixel) == 0:
        return None
    fact = f"the row pitch, {row:,}, of an image on a buffer has to be a multiple of the device's "
    fact += f"IMAGE_PITCH_ALIGNMENT, which is {pixels:,} pixels of {in_bytes(pixel)}"
    return Explanation(fact, f"Pad each row to {in_bytes(rounded_up(row, pixels * pixel))}.")


def larger_than_buffer(refusal: Refusal) -> Explanation | None:
    descriptor, pixel = refusal["desc"], refusal["format"].itemsize
    sizes, whole = descriptor._mb_sizes(), descriptor._mb_buffer.record.size
    row = triple(descriptor._mb_pitches, 0)[0] or sizes["width"] * pixel
    if (needed := row * sizes.get("height", 1)) <= whole:
        return None
    fact = f"the image needs {in_bytes(needed)}, and its buffer has {whole:,}"
    return Explanation(fact, f"Give the shape in pixels, each of which has {in_bytes(pixel)}.")


def _images(refusal: Refusal) -> Iterator[tuple[Image, str]]:
    """Yield each image of a command, with the name of its origin."""
    for key in ("mem", "img", "src", "dest"):
        if isinstance(image := refusal.get(key), Image):
            yield image, "origin" if "origin" in refusal.arguments else f"{key}_origin"


def bad_region(refusal: Refusal) -> Explanation | None:
    region = triple(refusal["region"], 1)
    for image, name in _images(refusal):
        origin, layout = triple(refusal[name], 0), image._mb_layout()
        if any(
            at + count > end for at, count, end in zip(origin, region, layout.region, strict=True)
        ):
            return Explanation(
                f"the region {region} at the {name} {origin} does not fit an image of "
                f"{layout.region} pixels",
                "Give both in pixels as (x, y, z), which is the reverse of NumPy's order.",
            )
    return None


def bad_host_pitches(refusal: Refusal) -> Explanation | None:
    """Unlike those of a new image, the pitches of a transfer need not be multiples of anything."""
    image, (width, height, _) = refusal["mem"], triple(refusal["region"], 1)
    row, plane = refusal.get("row_pitch", 0), refusal.get("slice_pitch", 0)
    if 0 < row < (least := width * image._mb_layout().pixel):
        return Explanation(f"the row pitch, {row:,}, has to be at least {least:,}", _IN_BYTES)
    kind = driver.memory_info(native_behind(image), cl.mem_info.TYPE)
    if plane and kind in (_TYPE.IMAGE1D, _TYPE.IMAGE1D_BUFFER, _TYPE.IMAGE2D):
        fact = f"the slice pitch, {plane:,}, has to be 0 for an image of one or two dimensions"
        return Explanation(fact, "Give the row pitch alone.")
    rows = 1 if kind == _TYPE.IMAGE1D_ARRAY else height  # its second dimension counts the layers
    if 0 < plane < (least := (row or least) * rows):
        return Explanation(f"the slice pitch, {plane:,}, has to be at least {least:,}", _IN_BYTES)
    return None


def beyond_buffer(refusal: Refusal) -> Explanation | None:
    image, buffer = sorted(
        (refusal["src"], refusal["dest"]), key=lambda x: not isinstance(x, Image)
    )
    offset, size = refusal["offset"], math.prod(refusal["region"]) * image._mb_layout().pixel
    if offset + size <= (whole := buffer._mb_size()):
        return None
    fact = f"the region's {in_bytes(size)} at the offset {offset:,}"
    fact += f" do not fit a buffer of {in_bytes(whole)}"
    return Explanation(fact, "Make the buffer larger, or the region smaller.")


def different_formats(refusal: Refusal) -> Explanation:
    source, target = (_spelt(refusal[key]._mb_format()) for key in ("src", "dest"))
    fact = f"the source has the format {source} and the destination {target}"
    return Explanation(fact, "Convert with a kernel, since a copy needs equal formats.")
