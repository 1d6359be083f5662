"""Sizes as people write them, and counts and users' text as messages show them."""

from __future__ import annotations

import math
import numbers
import re
from fractions import Fraction


def format_size(size: int) -> str:
    """Return a size in binary units, such as ``200 MiB`` or ``1.5 KiB``."""
    value = float(size)
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(value) < 1023.95:
            return f"{value:.1f}".removesuffix(".0") + " " + unit
        value /= 1024
    return f"{value:.1f}".removesuffix(".0") + " TiB"


def format_time(seconds: float) -> str:
    """Return a duration to two or three digits, such as ``4.2 s``, ``27 ms`` or ``45 µs``."""
    for unit, scale in ("s", 1), ("ms", 1e3), ("µs", 1e6):
        value = seconds * scale
        if abs(value) >= 0.9995 or unit == "µs":
            break
    return f"{value:,.{1 if abs(value) < 9.95 else 0}f} {unit}" if seconds else "0 s"


def printable(text: str) -> str:
    """Show control characters as escapes, so that a name cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def noun(kind: str) -> str:
    return kind.replace("_", " ").replace("svm", "SVM allocation")


def counted(count: int, kind: str, sign: str = "") -> str:
    """Return such as ``1 buffer`` or ``3 pooled SVM allocations``."""
    name = noun(kind)
    if abs(count) != 1:
        name = re.sub("(?<=ch)$|(?<=ss)$", "e", re.sub("(?<![aeo])y$", "ie", name)) + "s"
    return f"{count:{sign},} {name}"


_NUMBERED = re.compile(r"\w*\d\w*")


def without_numbers(name: str) -> str:
    """Return what names have in common that differ only by a number."""
    return _NUMBERED.sub("0", name)


_UNITS = {"": 1, "b": 1, "byte": 1, "bytes": 1}
for _power, _letter in enumerate("kmgt", 1):
    _UNITS |= dict.fromkeys((_letter, f"{_letter}i", f"{_letter}ib"), 1024**_power)
    _UNITS[f"{_letter}b"] = 1000**_power

_SIZE = re.compile(r"\+?(\d[\d_]*(?:\.\d*)?|\.\d+)(e\+?\d{1,2})?\s*([a-z]*)", re.ASCII)


def parse_size(size: object, what: str = "size") -> int:
    """Return a number of bytes. `what` names the value in an error."""
    if isinstance(size, str):
        return _parse_text(size, what)
    if isinstance(size, bool) or not isinstance(size, numbers.Real):
        raise TypeError(
            f"{what} must be an int or a str such as '2 GiB', not {type(size).__name__}"
        )
    if size < 0:
        raise ValueError(f"{what} {size!r} is negative")
    if not isinstance(size, int) and not math.isfinite(size):
        raise ValueError(f"{what} {size!r} is not finite")
    if size < 1024 and size % 1:  # a larger one is a computed share of some memory
        raise ValueError(
            f"{what} {size!r} is ambiguous: a number means bytes, which are whole. "
            f"Give a unit, as in '{size} GiB'"
        )
    return int(size)  # type: ignore[call-overload,no-any-return]


def _parse_text(size: str, what: str) -> int:
    text = " ".join(size.lower().split())
    if not text:
        raise ValueError(f"{what} is empty: write one such as '2 GiB'")
    if text.startswith(("-", "\N{MINUS SIGN}")):
        raise ValueError(f"{what} {size!r} is negative")
    if "," in text:
        raise ValueError(
            f"{what} {size!r} is ambiguous: a comma may mark decimals or thousands, "
            "so write '1.5G' or '1500M'"
        )
    match = _SIZE.fullmatch(text)
    if match is None:
        raise ValueError(f"{what} {size!r} is not a number with a unit, such as '2 GiB'")
    number, exponent, unit = match.groups("")
    if unit not in _UNITS:
        raise ValueError(f"{what} {size!r} has an unknown unit: use B, KiB, MiB, GiB, kB, MB or GB")
    if "." in number and not exponent and _UNITS[unit] == 1:
        raise ValueError(f"{what} {size!r} is ambiguous: bytes are whole, so add a unit")
    return int(Fraction(number.replace("_", "") + exponent) * _UNITS[unit])
