"""List the platforms and their devices, and find out which can build and run a kernel."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from ..registry.formatting import format_size
from ..replay import oclgrind
from .steps import Answer, answers

_AT_ONCE = 4


class TestedDevice(NamedTuple):
    key: str  # as in PYOPENCL_CTX
    name: str
    details: str
    kind: str  # such as "GPU"
    problem: str  # empty if it works


class TestedPlatform(NamedTuple):
    name: str
    devices: list[TestedDevice]
    problem: str


class Survey:
    """Each question has a process of its own, since any of them may crash a driver."""

    def __init__(self, deadline: float, progress: Callable[[str], None]) -> None:
        self._deadline, self._progress = deadline, progress

    def _ask(self, task: str, step: str, variables: Mapping[str, str] | None = None) -> Answer:
        found = [*answers(task, [step], float("inf"), self._deadline, variables)]
        return found[0] if found else {"problem": "it gave no answer in time"}

    def platforms(self) -> tuple[list[TestedPlatform], str]:
        """Return them, and the problem if they could not be listed."""
        self._progress("Listing the platforms")
        answer = self._ask("platforms", "all")
        names: list[str] = answer.get("names", [])
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            found = [*pool.map(self._platform, range(len(names)), names)]
        return found, answer.get("problem", "")

    def _platform(self, index: int, name: str) -> TestedPlatform:
        answer = self._ask("devices", str(index))
        keys = [f"{index}:{at}" for at in range(answer.get("count", 0))]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            devices = [*pool.map(self._device, keys)]
        return TestedPlatform(
            name, devices, answer.get("problem", "" if keys else "it has no device")
        )

    def _device(self, key: str) -> TestedDevice:
        self._progress(f"Running a kernel on device {key}")
        facts = self._ask("describe", key)
        if "problem" in facts:
            return TestedDevice(key, "an unknown device", "no details", "", facts["problem"])
        details = facts["kind"], facts["version"], format_size(facts["memory"])
        problem = self._ask("run_kernel", key).get("problem", "")
        return TestedDevice(key, facts["name"], ", ".join(details), facts["kind"], problem)

    def can_load(self, library: str) -> bool:
        """Tell whether pyopencl can load Oclgrind. Its wheel for macOS has no ICD loader."""
        answer = self._ask("platforms", "all", oclgrind.as_only_driver(library))
        return any(name.startswith("Oclgrind") for name in answer.get("names", []))

    def key_of(self, wanted: str) -> str | None:
        """Return the device that pyopencl takes for a value of PYOPENCL_CTX, if there is one."""
        return self._ask("choice", wanted).get("key")
