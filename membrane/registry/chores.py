"""Things to do that may have to wait, such as freeing a pool's blocks once their work is over."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from . import background

# It is called, from any thread and perhaps twice at once, until it returns True.
Chore = Callable[[], bool]

waiting: set[Chore] = set()


def both(first: Chore | None, second: Chore) -> Chore:
    return second if first is None else lambda: first() & second()


def start(chore: Chore) -> None:
    waiting.add(chore)
    do([chore])


def do(some: Iterable[Chore]) -> None:
    for chore in some:
        if chore():
            waiting.discard(chore)
    if waiting:
        background.wake()
