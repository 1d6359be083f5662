"""Check a kernel's arguments as they are set, which for a wrong one is the last moment."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Container, Mapping
from typing import NoReturn, TypeVar

import pyopencl as cl

from ..boundary import errors
from ..boundary.driver import native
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
        kernel._mb_state.constant_parameters = [
            at for at, each in enumerate(self.parameters) if each.is_in_constant_memory
        ]
        self._wrong: dict[int, tuple[Mismatch, Site]] = {}

    def set(
        self, call: Call, arguments: Mapping[int, object], proceed: Callable[[], T], is_launch: bool
    ) -> T:
        """Run `proceed`, which sets `arguments`, and perhaps launches too."""
        found = check_values(self.parameters, arguments)
        may_be_refused = False
        if found or self._wrong:
            for mismatch in found.values():
                if mismatch.outcome is Outcome.CRASH:
                    _refuse(mismatch.finding(call), cl.status_code.INVALID_MEM_OBJECT)
                may_be_refused |= mismatch.outcome is Outcome.REFUSAL
            self._forget(arguments)
            self._wrong |= {index: (each, call.site) for index, each in found.items()}
            if is_launch and not may_be_refused:  # first, since a wrong number can make it crash
                findings.issue(self._findings(call))
        try:
            result = proceed()
        except cl.LogicError as error:
            self._forget(found if may_be_refused else ())
            self._explain(call, error, arguments, found)
            raise
        if is_launch and may_be_refused:
            findings.issue(self._findings(call))
        return result

    def _forget(self, indices: Container[int]) -> None:
        self._wrong = {index: each for index, each in self._wrong.items() if index not in indices}

    def _explain(
        self, call: Call, error: cl.LogicError, given: Collection[int], found: dict[int, Mismatch]
    ) -> None:
        """Raise in place of the refusal of an argument. Leave any other error alone."""
        what = error.args[0] if error.args else None
        if not isinstance(what, native._ErrorRecord) or "arg" not in what.routine().lower():
            return
        named = re.search(r"arg#(\d+)", what.what())  # only where several are set at once
        index = int(named[1]) - 1 if named else next(iter(given), 0)
        name = self.parameters[index] if 0 <= index < len(self.parameters) else f"argument {index}"
        mismatch = found.get(index) or Mismatch(
            Outcome.REFUSAL, f"something for {name} that it cannot take", "Check its type and size."
        )
        # The program may expect this error, and so it alone does not fail the run.
        _refuse(mismatch.finding(call)._replace(is_error=False), error.code, error)

    def _findings(self, call: Call) -> list[Finding]:
        return [
            mismatch.finding(call, *[Mention("the argument was set", site)] * (site != call.site))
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
