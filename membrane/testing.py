"""Assertions for tests of pyopencl code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from .boundary import api, errors
from .findings import suppression
from .leakcheck import gated
from .leakcheck.leftovers import Interval, collect, leaked_by_block
from .registry.listeners import SiteRecorder, subscribed

if TYPE_CHECKING:
    from .boundary.api import Subject

__all__ = ["assert_live", "assert_released", "assert_same", "no_leaks"]


def _identify(obj: Any, operation: str) -> tuple[Any, int, str]:
    """Return the wrapper, the offset into it, and both as text."""
    subject = api.subject_of(obj, operation)
    if subject is None:
        return obj, 0, "an empty Array"
    if not api.is_released(subject):
        subject = api.wrap(subject)
    if api.is_array(obj):
        return subject, obj.offset, f"an Array at offset {obj.offset} of {subject!r}"
    return subject, 0, repr(subject)


def assert_same(a: Subject, b: Subject) -> None:
    """Assert that two things are one OpenCL object. Arrays must share buffer and offset."""
    __tracebackhide__ = True
    first, second = _identify(a, "assert_same"), _identify(b, "assert_same")
    if first[0] is not second[0] or first[1] != second[1]:
        raise AssertionError(f"not the same object:\n  {first[2]}\n  {second[2]}")


def assert_released(obj: Subject) -> None:
    """Assert that an object, or an Array's buffer, has been released."""
    __tracebackhide__ = True
    if not api.is_released(obj):
        raise AssertionError(f"{_identify(obj, 'assert_released')[2]} is still live{_lines(obj)}")


def assert_live(obj: Subject) -> None:
    """Assert that an object, or an Array's buffer, has not been released."""
    __tracebackhide__ = True
    if api.is_released(obj):
        raise AssertionError(f"{_identify(obj, 'assert_live')[2]} was released{_lines(obj)}")


def _lines(obj: object) -> str:
    record = getattr(api.subject_of(obj, "membrane.testing"), "_mb_record", None)
    return "" if record is None else errors.format_sites(record)


@contextmanager
def no_leaks(*, allow: str | Iterable[str] = ()) -> Iterator[None]:
    """Assert that what the block creates is gone at its end, or has a bound, or is excused."""
    __tracebackhide__ = True
    patterns = suppression.with_project(allow)
    with subscribed(SiteRecorder()), subscribed(memory := gated.GatedMemory()):
        collect()
        interval = Interval()
        yield
        found = leaked_by_block(interval) + gated.left_by(memory, interval.ticks)
    found, _ = suppression.split(found, patterns)
    if found:
        from .reports import text

        raise AssertionError(text.leaked(found))
