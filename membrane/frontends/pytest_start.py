"""Turn on what the pytest plugin's settings ask for."""

from __future__ import annotations

from _membrane_settings import Settings

from ..registry.listeners import SiteRecorder
from . import watch
from .checking import check_process, undo_check_process
from .options import Options

_sites = SiteRecorder()


def start(settings: Settings) -> None:
    """Safe to repeat. Raise ValueError for a bad setting."""
    watch.apply(Options.of(settings._replace(check=False)))
    undo_check_process()  # the settings have taken the variable into account
    if settings.check:
        check_process()
    _sites.subscribe()
