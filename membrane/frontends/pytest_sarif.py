"""The SARIF file of a pytest run."""

from __future__ import annotations

import json
from collections.abc import Iterable

import pytest

import _membrane_settings

from ..findings.finding import Finding, Frame
from ..findings.streams import complain
from ..reports import files, sarif


class SarifFile:
    def __init__(self, path: str, config: pytest.Config) -> None:
        """Raise ValueError if it could not be written."""
        self._path = str(config.invocation_params.dir / path)
        self._project = _membrane_settings.project_root(config.rootpath)
        try:
            files.check_writable(self._path)
        except OSError as error:
            raise ValueError(f"cannot write {path}: {error.strerror}") from None

    def result(self, finding: Finding, test: pytest.Item | None) -> sarif.Json:
        file, line = ("", 0) if test is None else (str(test.path), test.location[1] or 0)
        return sarif.result(finding, self._project, Frame(file, line + 1, ""))

    def write(self, by_test: Iterable[tuple[str, sarif.Json]], verdict: str) -> bool:
        """Merge the results with one rule and the same lines. Return whether it is written."""
        merged: dict[str, sarif.Json] = {}
        for test, result in sorted(by_test, key=lambda each: each[0]):
            key = [
                result.get(name) for name in ("ruleId", "level", "locations", "relatedLocations")
            ]
            first = {**result, "occurrenceCount": 0, "properties": {"tests": []}}
            kept = merged.setdefault(json.dumps(key), first)
            kept["occurrenceCount"] += result["occurrenceCount"]
            kept["properties"]["tests"] = [*dict.fromkeys([*kept["properties"]["tests"], test])]
        try:
            data = sarif.document([*merged.values()], verdict, self._project)
            files.write_atomically(self._path, data)
        except OSError as error:
            complain(f"cannot write {self._path}: {error.strerror}")
            return False
        return True
