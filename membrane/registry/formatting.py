"""Sizes, counts and users' text, as messages show them."""

from __future__ import annotations

import re


def format_size(size: int) -> str:
    """Return a size in binary units, such as ``200 MiB`` or ``1.5 KiB``."""
    value = float(size)
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(value) < 1023.95:
            return f"{value:.1f}".removesuffix(".0") + " " + unit
        value /= 1024
    return f"{value:.1f}".removesuffix(".0") + " TiB"


def printable(text: str) -> str:
    """Show control characters as escapes, so that a name cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def noun(kind: str) -> str:
    return kind.replace("_", " ").replace("svm", "SVM allocation")


def counted(count: int, kind: str, sign: str = "") -> str:
    """Return such as ``1 buffer`` or ``3 pooled SVM allocations``."""
    return f"{count:{sign},} {noun(kind)}{'' if abs(count) == 1 else 's'}"


_NUMBERED = re.compile(r"\w*\d\w*")


def without_numbers(name: str) -> str:
    """Return what names have in common that differ only by a number."""
    return _NUMBERED.sub("0", name)
