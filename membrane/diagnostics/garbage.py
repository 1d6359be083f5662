"""Sort out the objects that a walk from the program's roots has not reached."""

from __future__ import annotations

from collections.abc import Container, Iterable
from types import FrameType

from ..boundary.reachable import referents
from ..registry import sites


def find_garbage(
    everything: Iterable[object],
    targets: dict[int, object],
    reached: Container[int],
    leaves: Container[int],
    walker: object,
) -> tuple[dict[int, object], list[object]]:
    """Return a holder for each object on or below a cycle, and what is above the other targets.

    Nothing refers to the latter that the collector knows of. All keys are ids, those in `leaves` of
    classes.
    """
    ours = {id(walker), id(vars(walker)), *map(id, vars(walker).values())}
    rest = {
        id(obj): obj
        for obj in everything
        if id(type(obj)) not in leaves and id(obj) not in reached and id(obj) not in ours
    }
    holders: dict[int, list[object]] = {}
    children: dict[int, list[int]] = {}
    todo = list(rest.values())
    while todo:
        obj = todo.pop()
        if type(obj) is FrameType and sites.roles[obj.f_code.co_filename] == sites.MEMBRANE:
            continue
        for child in referents(obj):
            key = id(child)
            if key not in reached and key not in ours and id(type(child)) not in leaves:
                holders.setdefault(key, []).append(obj)
                children.setdefault(id(obj), []).append(key)
                if key not in rest:
                    rest[key] = child
                    todo.append(child)
    # Peel off whatever nothing holds, then whatever only that held, and so on.
    left = {key: len(each) for key, each in holders.items()}
    peeled = [key for key in rest if key not in left]
    while peeled:
        for key in children.get(peeled.pop(), ()):
            left[key] -= 1
            if not left[key]:
                peeled.append(key)
    garbage = {
        key: next(holder for holder in holders[key] if left.get(id(holder)))
        for key, count in left.items()
        if count
    }
    tops, climbed = [], set(garbage)
    for obj in targets.values():
        while id(obj) not in climbed:
            climbed.add(id(obj))
            if id(obj) in holders:
                obj = holders[id(obj)][0]
            else:
                tops.append(obj)
    rest.clear()  # on 3.10 it has this frame
    return garbage, tops
