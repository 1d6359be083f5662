"""Which hazard is the cause of which other, so that one mistake gets one finding.

Rules and replay report all that they see, and know nothing of each other. `sets.FindingSet` asks
this module after suppression, so a finding that is excused hides no other mistake.
"""

from __future__ import annotations

from .finding import Finding

# What an error leads to in the same parameter of its launch.
_IN_PARAMETER = {
    "argument-type": {"out-of-bounds", "overflow"},
    "out-of-bounds": {"overflow"},
    "access": {"uninitialized"},
}
# What a private variable or a declared array leads to, if it is uninitialized or overrun.
_OF_VARIABLE = {"uninitialized": {"kernel-race", "out-of-bounds"}, "out-of-bounds": {"kernel-race"}}
# These let a work-item read any of its kernel's memory before another has written there.
_OF_ORDER = {"kernel-race", "barrier", "undefined-behavior"}
# These say only that something is wrong with a launch. Any of the errors above says what.
_SYMPTOMS = {"nondeterminism", "device-difference", "grid", "crash"}
_CAUSES = {*_IN_PARAMETER, *_OF_VARIABLE, *_OF_ORDER}
# These are about a kernel's own code and grid, whichever memory it is given.
_OF_KERNEL = {"out-of-bounds", "overflow", *_OF_ORDER, *_SYMPTOMS}


def is_repeat(first: Finding, second: Finding) -> bool:
    """Tell whether one launch has made the same mistake on other memory, as when two swap roles."""
    a, b = ((f.rule, f.severity, f.kernel, f.parameter, f.site) for f in (first, second))
    return a == b and bool(first.kernel) and first.rule in _OF_KERNEL


def explains(cause: Finding, other: Finding) -> bool:
    """Tell whether `other` is only a further sign of `cause`. No note explains an error."""
    if not cause.kernel or (other.is_error and not cause.is_error):
        return False
    if other.rule == "unread-result" and cause.kernel == other.kernel:
        if cause.rule == other.rule:  # an upload has overwritten the result, so it was never read
            return cause.site != other.site
        return cause.is_error and cause.site[:1] == other.site[:1]  # it is wrong anyway
    if not other.kernel:  # a download has the poison, or the NaNs, that a kernel has passed on
        is_same_command = cause.command == other.command != 0
        is_passed_on = cause.rule == "uninitialized" and other.rule in ("uninitialized", "nan")
        return is_same_command and is_passed_on
    if not cause.is_error or (cause.kernel, cause.site[:1]) != (other.kernel, other.site[:1]):
        return False
    if cause.parameter == other.parameter:
        if cause.rule == other.rule:
            return not other.is_error
        if other.rule in _IN_PARAMETER.get(cause.rule, ()):
            return True
    if other.rule in _SYMPTOMS or (other.rule == "kernel-race" and not other.is_error):
        return cause.rule in _CAUSES
    if cause.rule in _OF_ORDER:
        is_early_read = other.rule == "uninitialized" and bool(other.parameter)
        return is_early_read or (other.rule == "kernel-race" and cause.rule != "kernel-race")
    return not cause.parameter and other.rule in _OF_VARIABLE.get(cause.rule, ())


def is_answered(guess: Finding, examined: Finding | None) -> bool:
    """Tell whether a note only guesses at what has been examined in full for its command."""
    if examined is None or guess.is_error:
        return False
    return (guess.rule, guess.command) == (examined.rule, examined.command)
