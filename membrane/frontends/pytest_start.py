"""Turn on what the pytest plugin's settings ask for."""

from __future__ import annotations

import os
import warnings
from typing import Any

from _membrane_settings import Settings

from ..registry.frames import LAUNCHER, assign_role
from ..registry.listeners import SiteRecorder
from ..sanitizer.reporting import HazardNote
from . import watch
from .checking import check_process, undo_check_process
from .options import verified

# Beyond these lies what has started pytest, such as an editor's script or xdist's "<string>".
assign_role(os.path.join(os.sep + "_pytest", "main.py"), LAUNCHER)
assign_role(os.path.join(os.sep + "_pytest", "config", "__init__.py"), LAUNCHER)

_sites = SiteRecorder()


def start(settings: Settings) -> None:
    """Safe to repeat. Raise ValueError for a bad setting."""
    options = verified(settings)
    watch.apply(options._replace(check=False))
    undo_check_process()  # the settings have taken the variable into account
    if settings.check:
        check_process(options)
        keep_notes_from_raising()
    _sites.subscribe()


def keep_notes_from_raising() -> None:
    """Let only a filter that names HazardNote make an error of a note, which may be deliberate.

    pytest sets the filters afresh for the conftests, the collection and each test.
    """
    filters: list[Any] = list(warnings.filters)
    if any(action == "error" and issubclass(HazardNote, cls) for action, _, cls, _, _ in filters):
        warnings.simplefilter("always", HazardNote)
        for action, text, cls, module, line in reversed(filters):
            if cls is HazardNote:
                text, module = (each.pattern if each else "" for each in (text, module))
                warnings.filterwarnings(action, text, cls, module, line)
