"""The settings that a process applies, and that it hands on to its children."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from _membrane_settings import REPLAYS, Settings

from ..findings import suppression
from ..registry.formatting import format_size, parse_size
from ..reports.files import check_writable
from ..sanitizer.options import CheckOptions


class Options(NamedTuple):
    """The settings that change what happens inside a process, in children too."""

    frames: int | None
    budget: int | None
    hard_budget: int | None = None
    allow: Sequence[str] = ()
    check: bool = False
    replay: str = "sample"
    nan: bool = False
    compare: str | None = None
    save_launches: str | None = None

    @property
    def of_checks(self) -> CheckOptions:
        return CheckOptions(*(getattr(self, name) for name in CheckOptions._fields))

    @classmethod
    def of(cls, settings: Settings) -> Options:
        """Raise ValueError for a bad size, pattern, device or folder."""
        where = f"{settings.file}: [tool.membrane] "
        soft, hard = (
            None if size is None else parse_size(size, where + key)
            for key, size in (("budget", settings.budget), ("hard-budget", settings.hard_budget))
        )
        if soft is not None and hard is not None and soft > hard:
            sizes = format_size(soft), format_size(hard)
            raise ValueError("the budget, {}, is above the hard budget, {}".format(*sizes))
        checks = CheckOptions(*(getattr(settings, name) for name in CheckOptions._fields))
        checks = verified(checks) if settings.check else checks
        allow = suppression.parse(settings.allow)
        return cls(settings.frames, soft, hard, allow, settings.check, *checks)


def verified(options: CheckOptions) -> CheckOptions:
    """Raise ValueError now for what would otherwise fail at the first launch."""
    if options.replay not in REPLAYS:
        raise ValueError(f"replay takes one of {', '.join(REPLAYS)}, not {options.replay!r}")
    if options.compare is not None:
        options = options._replace(compare=_verified_device(options.compare))
    if (folder := options.save_launches) is not None:
        try:
            os.makedirs(folder, exist_ok=True)
            check_writable(os.path.join(folder, "launch.npz"))
        except OSError as error:
            reason = "it is no folder" if isinstance(error, FileExistsError) else error.strerror
            raise ValueError(f"cannot save launches in {os.fspath(folder)!r}: {reason}") from None
        options = options._replace(save_launches=os.path.abspath(folder))
    return options


@cache
def _verified_device(device: str) -> str:
    from ..replay import workers
    from ..replay.messages import NotReplayedError

    if not isinstance(device, str) or not device.strip():
        raise ValueError(
            f"compare takes a device as in PYOPENCL_CTX, such as '0:1', not {device!r}"
        )
    worker = workers.new_on_device(device.strip())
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
