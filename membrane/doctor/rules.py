"""Try each rule on one device: it has to find its faulty sample, and pass the fixed one."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, repeat
from typing import NamedTuple

from .devices import TestedDevice
from .samples import SAMPLES, Sample
from .steps import Answer, answers

WORKS, FAILS, NOT_TRIED = "works", "FAILS", "not tried"

_LONGEST_STEP = 20.0  # seconds


class TestedRule(NamedTuple):
    name: str
    state: str
    reason: str = ""


def try_rules(device: TestedDevice, has_oclgrind: bool, deadline: float) -> Iterator[TestedRule]:
    lacks = {name: _lack(sample, device, has_oclgrind) for name, sample in SAMPLES.items()}
    steps = [
        f"{name} {form}" for name in SAMPLES if not lacks[name] for form in ("faulty", "fixed")
    ]
    found = answers("sample", steps, _LONGEST_STEP, deadline, {"PYOPENCL_CTX": device.key})
    in_turn = chain(found, repeat(None))
    for name, lack in lacks.items():
        yield (
            TestedRule(name, NOT_TRIED, lack)
            if lack
            else _judge(name, next(in_turn), next(in_turn))
        )
    next(in_turn)  # ends the child


def _lack(sample: Sample, device: TestedDevice, has_oclgrind: bool) -> str:
    will_do = sample.needs == "a CPU or Oclgrind" and device.kind == "CPU"
    if sample.uses_oclgrind and not (has_oclgrind or will_do):
        return "its sample needs Oclgrind"
    if (sample.option == "compare" or sample.needs == "luck") and "Oclgrind" in device.name:
        return "its sample needs another device than Oclgrind"
    if sample.needs == "a CPU" and device.kind != "CPU":
        return "its sample crashes the driver, which is safe only on a CPU"
    return ""


def _judge(name: str, faulty: Answer | None, fixed: Answer | None) -> TestedRule:
    if faulty is None or fixed is None:
        return TestedRule(name, NOT_TRIED, "the time was up; a second run finds the kernels cached")
    for form, answer in ("faulty", faulty), ("fixed", fixed):
        if "problem" in answer:
            return TestedRule(
                name, FAILS, f"the {form} program could not be run: {answer['problem']}"
            )
    if fixed["rules"]:
        return TestedRule(name, FAILS, f"a false alarm in the fixed program: {fixed['rules'][0]}")
    if name in faulty["rules"]:
        return TestedRule(name, WORKS)
    if faulty["gaps"]:  # a verdict would have said so too
        return TestedRule(name, NOT_TRIED, faulty["gaps"][0])
    if faulty["rules"]:
        return TestedRule(name, FAILS, f"the mistake was reported as {faulty['rules'][0]}")
    if SAMPLES[name].needs == "luck":
        return TestedRule(name, NOT_TRIED, "its sample gave the same result on every run")
    return TestedRule(name, FAILS, "the mistake was not found")
