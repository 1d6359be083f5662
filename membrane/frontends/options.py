"""Verify the settings of a run, and name the variables that hand them on to its children."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cache

from _membrane_settings import REPLAYS, Settings

from ..findings import suppression
from ..registry.formatting import format_size, parse_size
from ..reports.files import check_writable

SIZES = "budget", "hard_budget", "replay_limit"


def verified(settings: Settings) -> Settings:
    """Return them with sizes in bytes. Raise ValueError for a bad size, pattern, device or folder.

    Otherwise that would show only at the first launch, or at the end.
    """
    where = f"{settings.file}: [tool.membrane] "
    soft, hard, limit = (
        None if size is None else parse_size(size, where + key.replace("_", "-"))
        for key, size in ((key, getattr(settings, key)) for key in SIZES)
    )
    if soft is not None and hard is not None and soft > hard:
        sizes = format_size(soft), format_size(hard)
        raise ValueError("the budget, {}, is above the hard budget, {}".format(*sizes))
    if settings.replay not in REPLAYS:
        raise ValueError(f"replay takes one of {', '.join(REPLAYS)}, not {settings.replay!r}")
    if settings.check and settings.compare is not None:
        settings = settings._replace(compare=_verified_device(settings.compare))
    if settings.check and settings.save_launches is not None:
        settings = settings._replace(save_launches=_verified_folder(settings.save_launches))
    if settings.check and settings.save_launch:
        launches = _verified_launches(settings.save_launch)
        folder = settings.save_launches or settings.launch_folder or _verified_folder(os.curdir)
        settings = settings._replace(save_launch=launches, launch_folder=folder)
    allow = tuple(suppression.parse(settings.allow))
    return settings._replace(budget=soft, hard_budget=hard, replay_limit=limit, allow=allow)


def _verified_launches(given: Sequence[str]) -> tuple[str, ...]:
    """Return each as ``KERNEL:N``."""
    found = []
    for each in [given] if isinstance(given, str) else given:
        match = re.fullmatch(r"\s*((?!\d)\w+)\s*(?::\s*0*([1-9][0-9]*)\s*)?", str(each))
        if match is None:
            raise ValueError(
                f"save-launch takes a kernel's name and a number from 1, as in blur:3, not {each!r}"
            )
        found.append(f"{match[1]}:{match[2] or 1}")
    return tuple(found)


def _verified_folder(folder: str) -> str:
    try:
        os.makedirs(folder, exist_ok=True)
        check_writable(os.path.join(folder, "launch.npz"))
    except OSError as error:
        reason = "it is no folder" if isinstance(error, FileExistsError) else error.strerror
        raise ValueError(f"cannot save launches in {os.fspath(folder)!r}: {reason}") from None
    return os.path.abspath(folder)


@cache
def _verified_device(device: str) -> str:
    from ..replay import runners
    from ..replay.skips import NotReplayedError

    if not isinstance(device, str) or not device.strip():
        raise ValueError(
            f"compare takes a device as in PYOPENCL_CTX, such as '0:1', not {device!r}"
        )
    worker = runners.new_on_device(device.strip())
    try:
        worker.device()
    except NotReplayedError as error:
        raise ValueError(f"cannot compare with the device {device!r}: {error.detail}") from None
    finally:
        worker.stop()
    return device.strip()


CHECK = "MEMBRANE_CHECK"
CHECK_OPTIONS = "MEMBRANE_CHECK_OPTIONS"  # as JSON, for children; the user does not set it

_STARTUP = os.path.join(os.path.dirname(__file__), "startup")


def path_for_children() -> str:
    """Return a value for PYTHONPATH. An empty entry would stand for the current directory."""
    path = os.environ.get("PYTHONPATH", "")
    if _STARTUP in path.split(os.pathsep):
        return path
    return os.pathsep.join(filter(None, [_STARTUP, path]))
