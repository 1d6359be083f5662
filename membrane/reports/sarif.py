"""SARIF 2.1.0, by which a forge shows findings on the lines of a pull request."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any
from urllib.parse import quote

import _membrane_settings

from .. import __version__
from ..findings import phrases
from ..findings.finding import Finding, Frame, Location
from ..findings.rules import DESCRIPTIONS
from ..registry.formatting import printable
from . import verdict
from .formats import Report

Json = dict[str, Any]

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
_ROOT = "%SRCROOT%"


def render(report: Report) -> bytes:
    if (summary := report.summary) is None:
        raise ValueError("a plain snapshot has no findings: use a file from `membrane run --json`")
    project = summary.project or _membrane_settings.project_root(Path.cwd())
    found = [each for view in verdict.views(summary) for each in view.annotations()]
    found.sort(key=lambda each: not each.is_error)
    results = [result(each, project, Frame(summary.program, 1, "")) for each in found]
    return document(results, verdict.sentence(summary), project)


def document(results: Sequence[Json], sentence: str, project: str) -> bytes:
    """The `sentence` of the verdict is there too, since no result is not always an all-clear."""
    rules = [*map(_rule, sorted({each["ruleId"] for each in results}))]
    notification = {"level": "note", "message": _message([sentence])}
    run = {
        "tool": {"driver": {"name": "membrane", "version": __version__, "rules": rules}},
        "invocations": [
            {"executionSuccessful": True, "toolExecutionNotifications": [notification]}
        ],
        "results": results,
    }
    if (root := _path(project)).is_absolute():
        run["originalUriBaseIds"] = {_ROOT: {"uri": _file_uri(root).removesuffix("/") + "/"}}
    whole = {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}
    return json.dumps(whole, indent=1).encode() + b"\n"


def _rule(name: str) -> Json:
    """GitHub requires all three texts. What is particular to a finding is in its own message."""
    description = DESCRIPTIONS.get(name, name)
    return {
        "id": name,
        "shortDescription": {"text": description},
        "fullDescription": {"text": f"{description}."},
        "help": {"text": f"{description}. membrane's docs/rules.md has an example, with its fix."},
    }


def result(finding: Finding, project: str, fallback: Frame) -> Json:
    """Return plain data, which pytest's workers can send.

    GitHub rejects a file in which a result has no location. So one in code without a file, such as
    a doctest's, lies at `fallback`, which is the program or the test.
    """
    places = [(each, at) for each in finding.locations if (at := _location(each, project))]
    # Many kernels may be launched by one helper, so a kernel's own line says more.
    places.sort(key=lambda each: not (each[0].is_in_kernel and _is_in_project(each[1])))
    known = [at for _, at in places] or [_last_resort(fallback, project)]
    found = {
        "ruleId": finding.rule,
        "level": "error" if finding.is_error else "note",
        "message": _message(text for _, text in phrases.lines(finding)),
        "locations": known[:1],
        "relatedLocations": [{"id": at, **each} for at, each in enumerate(known[1:], 1)],
        "occurrenceCount": finding.count,
    }
    return {key: value for key, value in found.items() if value}


def _message(lines: Iterable[str]) -> Json:
    """A brace starts a placeholder in SARIF, and ``[a](b)`` is a link."""
    text = "\n".join(map(printable, lines))
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}


def _path(name: str) -> PurePath:
    """A saved run may be from another system."""
    return PureWindowsPath(name) if PureWindowsPath(name).drive else PurePosixPath(name)


def _quoted(path: PurePath, safe: str) -> str:
    return quote(path.as_posix(), safe, errors="surrogateescape")


def _file_uri(path: PurePath) -> str:
    text = _quoted(path, "/:")
    return "file:" + (text if text.startswith("//") else f"///{text.removeprefix('/')}")


def _artifact(frame: Frame, project: str) -> Json | None:
    """Return None for code that has no file, such as a notebook's."""
    if frame.cell or frame.line < 1 or frame.file.startswith("<"):
        return None
    root = _path(project)
    path = root / _path(frame.file)
    for each in (_path(os.path.realpath(path)), path):  # the root has no symbolic link
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(each.parts)
        if each.is_relative_to(root) and not is_installed and ".." not in each.parts:
            return {"uri": _quoted(each.relative_to(root), "/"), "uriBaseId": _ROOT}
    return {"uri": _file_uri(path)}


def _location(location: Location, project: str) -> Json | None:
    """Take the innermost frame in the project, since a forge can show no other."""
    files = [(frame, file) for frame in location.site if (file := _artifact(frame, project))]
    for frame, file in sorted(files, key=lambda each: "uriBaseId" not in each[1]):
        physical = {"artifactLocation": file, "region": {"startLine": frame.line}}
        return {"physicalLocation": physical, "message": _message([location.role])}
    return None


def _is_in_project(location: Json) -> bool:
    return "uriBaseId" in location["physicalLocation"]["artifactLocation"]


def _last_resort(frame: Frame, project: str) -> Json:
    """A module that was run by its name has no path either, and then the project's file will do."""
    files = filter(os.path.isfile, (os.path.abspath(frame.file), os.path.join(project, frame.file)))
    site = (*(Frame(file, frame.line, "") for file in files), Frame("pyproject.toml", 1, ""))[:1]
    return _location(Location("the run", site), project) or {}
