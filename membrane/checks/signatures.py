"""Check a kernel's arguments as they are set, which for a wrong one is the last moment."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NoReturn, TypeVar

import pyopencl as cl

from ..boundary import errors
from ..boundary.objects.arguments import KernelBase
from ..registry.sites import Site
from . import findings
from .findings import Finding, Mention
from .operations import Call
from .parameters import parameters_of
from .rules.argument_type import RULE, Mismatch, Outcome, check_values

T = TypeVar("T")


class Signature:
    """A kernel's parameters, and what is wrong with the arguments that it has now."""

    def __init__(self, kernel: KernelBase, epoch: object) -> None:
        self.epoch, self.parameters = epoch, parameters_of(kernel)
        self._wrong: dict[int, tuple[Mismatch, Site]] = {}

    def set(
        self, deed: Call, arguments: Mapping[int, object], proceed: Callable[[], T], is_launch: bool
    ) -> T:
        """Run `proceed`, which sets `arguments`, and perhaps launches too."""
        found = check_values(self.parameters, arguments)
        if not found and not self._wrong:
            return proceed()
        refusals = [each for each in found.values() if each.outcome is Outcome.REFUSAL]
        for mismatch in found.values():
            if mismatch.outcome is Outcome.CRASH:
                _refuse(mismatch.finding(deed), cl.status_code.INVALID_MEM_OBJECT)
        self._wrong = {index: each for index, each in self._wrong.items() if index not in arguments}
        self._wrong |= {index: (each, deed.site) for index, each in found.items()}
        if is_launch and not refusals:  # first, since a wrong number can make it crash
            findings.issue(self._findings(deed))
        try:
            result = proceed()
        except cl.LogicError as error:
            if (
                not refusals
                or isinstance(error, errors.MembraneError)
                or "arg" not in error.routine.lower()
            ):
                raise
            self._wrong = {index: each for index, each in self._wrong.items() if index not in found}
            # The program may expect this error, and so it alone does not fail the run.
            _refuse(refusals[0].finding(deed)._replace(is_error=False), error.code, error)
        if is_launch and refusals:
            findings.issue(self._findings(deed))
        return result

    def _findings(self, deed: Call) -> list[Finding]:
        return [
            mismatch.finding(deed, *[Mention("the argument was set", site)] * (site != deed.site))
            for mismatch, site in self._wrong.values()
        ]


def signature_of(kernel: KernelBase, epoch: object) -> Signature:
    signature = kernel._mb_state.shadow
    if not isinstance(signature, Signature) or signature.epoch is not epoch:
        signature = kernel._mb_state.shadow = Signature(kernel, epoch)
    return signature


def _refuse(finding: Finding, code: int, cause: cl.LogicError | None = None) -> NoReturn:
    findings.record([finding])
    message = f"{RULE}: {finding.text}. {finding.remedy}"
    if cause is not None:
        message += f"\n  pyopencl said: {cause}"
    routine = "clSetKernelArg" if cause is None else cause.routine
    raise errors.HazardError(message, routine, code) from None
