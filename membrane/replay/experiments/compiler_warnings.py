"""Pass on the compiler's warnings. They are made errors, since many drivers log none otherwise."""

from __future__ import annotations

import re

from ...boundary.build_inputs import as_written
from ...findings.finding import Finding, Location, Severity
from ...sourcemap.build_log import diagnostics
from .. import prelude
from ..trial import LONGEST_BUILD, Trial
from . import variables

RULE = "compiler-warning"
_REMEDY = "Mend that line. All is well if it does what you mean. Build with -w to silence them all."
_MOST = 8


def of_compiler(trial: Trial) -> None:
    """Build with warnings as errors. If that succeeds, the other experiments reuse the build."""
    source = trial.capture.source
    if source.builder == "pyopencl":
        return
    strict = prelude.added_to(source, "all")
    log = trial.runner.call(LONGEST_BUILD, "errors", strict)
    trial.warnings_as_errors = "none" if log else "all"
    if not log or source.builder != "user" or "-w" in source.options.split():
        return
    by_line: dict[tuple[int | None, int], tuple[int, dict[str, None]]] = {}
    for each in diagnostics(log, strict.text):
        place = prelude.position_in(source, each.position)
        # Drivers differ in the pragmas that they know, and portable code has those of several.
        if place is None or re.match(r"\s*#\s*pragma", source.line(*place)):
            continue
        if not variables.WARNING.match(each.message):  # that has a rule of its own
            _, messages = by_line.setdefault(place, (each.position.column, {}))
            messages[as_written(each.message, source.all_text())] = None
    for place, (column, messages) in [*by_line.items()][:_MOST]:
        # It is the source's, and so one finding however many of its kernels are launched.
        launch = Location(str(trial.capture), trial.capture.site, is_effect=True)
        locations = trial.lines.location("the warning", *place, column), launch
        trial.findings.append(Finding(RULE, Severity.NOTE, "; ".join(messages), locations, _REMEDY))
