"""The compiler names uses of uninitialized variables, and a run shows whether one is reached."""

from __future__ import annotations

import re

from attrs import evolve

from ...sourcemap.build_log import diagnostics
from .. import prelude, taint
from ..capture import Source
from ..skips import NotReplayedError
from ..trial import LONGEST_BUILD, Trial
from ..variant import Outcome, Variant

WARNING = re.compile(r"variable '(\w+)' is uninitialized when used")
_MARK = "membrane has reached it"
_MOST = 8


def of_private_variables(trial: Trial) -> None:
    source = trial.capture.source
    if trial.warnings_as_errors == "all":  # the source has built without any warning
        return
    # A build of its own, since a compiler stops after 20 errors.
    strict = prelude.added_to(source, "uninitialized")
    log = trial.runner.call(LONGEST_BUILD, "errors", strict)
    uses = {
        (*place, each.position.column, match[1]): None
        for each in diagnostics(log, strict.text)
        if (match := WARNING.match(each.message))
        if (place := prelude.position_in(source, each.position))
    }
    for header, line, column, name in [*uses][:_MOST]:
        is_reached = _is_reached(trial, _marked(source, header, line, column, name))
        if is_reached is not False:
            message = f"{'uses' if is_reached else 'may use'} the variable {name!r} uninitialized"
            remedy = "Give it a value where it is declared."
            if not is_reached:
                remedy += " All is well if this kernel never reaches that line."
            where = trial.lines.location("the use", header, line, column)
            trial.report(taint.RULE, is_reached, message, remedy, None, [where])
            return


def _marked(source: Source, header: int | None, line: int, column: int, name: str) -> Source | None:
    """Return the source with a printf at that use, unless the use is inside a macro."""
    rows = (source.text if header is None else source.headers[header].text).encode().split(b"\n")
    row = b"".join(rows[line - 1 : line])
    before, rest = row[: column - 1], row[column - 1 :]
    if not re.match(name.encode() + rb"\b", rest):
        return None
    rows[line - 1] = before + f'(*(printf("{_MARK}\\n"), &{name}))'.encode() + rest[len(name) :]
    text = b"\n".join(rows).decode()
    if header is None:
        return evolve(source, text=text)
    headers = list(source.headers)
    headers[header] = evolve(headers[header], text=text)
    return evolve(source, headers=tuple(headers))


def _is_reached(trial: Trial, marked: Source | None) -> bool | None:
    """Return None if that cannot be found out."""
    if marked is None:
        return None
    try:
        result = trial.run(Variant(evolve(trial.capture, source=marked)))
    except NotReplayedError:
        return None
    if isinstance(result, Outcome):
        return _MARK.encode() in result.printed
    # If only the marked copy crashes, the mark has changed the variable, and so it was reached.
    return True if trial.control is not None else None
