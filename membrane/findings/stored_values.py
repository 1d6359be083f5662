"""Read JSON values into typed ones, strictly, since a stored file may be damaged."""

from __future__ import annotations

import math
from typing import Any

import cattrs


def integer(value: Any, _: object = None) -> int:
    if type(value) is not int or not 0 <= value < 1 << 64:
        raise ValueError
    return value


def _real(value: Any, _: object = None) -> float:
    if type(value) not in (int, float) or not math.isfinite(value) or value < 0:
        raise ValueError
    return float(value)


def text(value: Any, _: object = None) -> str:
    if type(value) is not str:
        raise ValueError
    return value


def _truth(value: Any, _: object = None) -> bool:
    if type(value) is not bool:
        raise ValueError
    return value


def strict_converter() -> cattrs.Converter:
    converter = cattrs.Converter()
    for cls, hook in ((int, integer), (float, _real), (str, text), (bool, _truth)):
        converter.register_structure_hook(cls, hook)
    return converter


def version_problem(document: dict[str, Any], newest: int, noun: str) -> str:
    """Say why a document's version cannot be read, or return an empty string."""
    version = document.get("version")
    if type(version) is not int or version < 1:
        return f"the {noun} is damaged (it has no valid version)"
    if version > newest:
        return f"the {noun} is version {version}, newer than {newest}: upgrade membrane"
    return ""


def damage(error: BaseException, root: str = "$") -> str:
    """Say which value a converter's error is about."""
    where = cattrs.transform_error(error, root)[0].rpartition(" @ ")[2]
    return f"missing or invalid: {where[:80]!r}"
