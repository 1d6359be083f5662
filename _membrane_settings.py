"""Read ``[tool.membrane]`` in pyproject.toml.

This is outside the package because the pytest plugin reads it in every run, and importing membrane
changes pyopencl.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

MODES = ("off", "marks", "warn", "leaks")  # of the pytest plugin
REPLAYS = ("sample", "all", "none")
# The options of the checks, as flags of the command and of pytest. Each turns the checks on.
CHECK_FLAGS: dict[str, dict[str, Any]] = {
    "replay": {"choices": REPLAYS, "help": "which launches to replay (default: sample)"},
    "replay-limit": {
        "metavar": "SIZE",
        "help": "replay no launch with more than SIZE of arguments (default: all that fit)",
    },
    "nan": {"default": None, "help": "name the first launch that makes a NaN or an infinity"},
    "strict": {"default": None, "help": "let notes fail the run too"},
    "compare": {
        "metavar": "DEVICE",
        "help": "name the first launch that differs on DEVICE, given as in PYOPENCL_CTX",
    },
    "save-launches": {
        "metavar": "FOLDER",
        "help": "save each launch that has a finding, for `membrane replay`",
    },
    "save-launch": {
        "action": "append",
        "metavar": "KERNEL[:N]",
        "help": "save that kernel's Nth launch (default: its first); may be repeated",
    },
}
SWITCHES = ("nan", "strict")  # those that take no value


class Settings(NamedTuple):
    """What a run, a test or a block is to do: the project's settings, overruled by flags.

    A size is text, as it was typed, until `membrane.frontends.options.verified` has read it.
    """

    allow: tuple[str, ...] = ()
    budget: float | str | None = None
    hard_budget: float | str | None = None
    frames: int | None = None
    fail_on_leak: bool = False
    children: bool = True
    check: bool = False
    profile: bool = False
    strict: bool = False
    verbose: bool = False
    replay: str = "sample"
    replay_limit: float | str | None = None
    nan: bool = False
    compare: str | None = None
    save_launches: str | None = None
    save_launch: Sequence[str] = ()
    launch_folder: str = ""  # for those: the one above, or else the current one at the start
    outputs: Mapping[str, str] = {}  # the files to write, by format
    every: float | None = None
    pytest: str = "off"
    file: str | None = None  # where they were read
    project: str = ""  # its root folder
    reports: str | None = None  # the folder in which the other processes of the run leave theirs

    def to_json(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def from_json(cls, text: str) -> Settings:
        """A child in another environment may have another release, which knows other keys."""
        values = dict(json.loads(text))
        return cls(**{key: values[key] for key in cls._fields if key in values})


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


_Requirement = tuple[str, Callable[[Any], bool]]


def _one_of(words: tuple[str, ...]) -> _Requirement:
    return "one of " + ", ".join(f'"{word}"' for word in words), lambda value: value in words


_TRUTH: _Requirement = "true or false", lambda value: type(value) is bool
_SIZE: _Requirement = 'a size such as "2 GiB"', lambda value: type(value) in (int, float, str)
_FILE: _Requirement = "the name of a file", lambda value: _is_text(value) and "\0" not in value
_FOLDER: _Requirement = "the name of a folder", _FILE[1]
_REQUIREMENTS: dict[str, _Requirement] = {
    "allow": (
        'a list of patterns such as ["*solver.history*"]',
        lambda value: type(value) is list and all(map(_is_text, value)),
    ),
    "budget": _SIZE,
    "hard-budget": _SIZE,
    "frames": ("a positive whole number", lambda value: type(value) is int and value > 0),
    "fail-on-leak": _TRUTH,
    "children": _TRUTH,
    "check": _TRUTH,
    "profile": _TRUTH,
    "strict": _TRUTH,
    "verbose": _TRUTH,
    "replay": _one_of(REPLAYS),
    "replay-limit": _SIZE,
    "nan": _TRUTH,
    "compare": ('a device as in PYOPENCL_CTX, such as "0:1"', _is_text),
    "save-launches": _FOLDER,
    "save-launch": (
        'a kernel such as "blur:3", or a list of them',
        lambda value: all(map(_is_text, value if type(value) is list else [value])),
    ),
    "json": _FILE,
    "html": _FILE,
    "sarif": _FILE,
    "trace": _FILE,
    "every": (
        "a positive number of seconds",
        lambda value: type(value) in (int, float) and 0 < value <= sys.float_info.max,
    ),
    "pytest": _one_of(MODES),
}


def is_set(variable: str) -> bool:
    """Read a switch in the environment."""
    return os.environ.get(variable, "").strip().lower() not in ("", "0", "false", "no", "off")


def asks_for_checks(flags: Mapping[str, object]) -> bool:
    """Tell whether some flags, by their names in `Settings`, make sense only under the checks."""
    return any(
        flags.get(name.replace("-", "_")) not in (None, False, "none") for name in CHECK_FLAGS
    )


def find(*folders: Path) -> Settings:
    """Read the nearest pyproject.toml of the first folder that has settings there.

    Raise ValueError if they are wrong.
    """
    for folder in folders:
        files = (each / "pyproject.toml" for each in (folder, *folder.parents))
        file = next(filter(os.path.isfile, files), None)
        if file is not None and (table := _read(file)) is not None:
            return _check(table, file)
    return Settings()


def project_root(*folders: Path) -> str:
    """Return the root of the first folder's repository or project, or else the last folder."""
    for marker in (".git", "pyproject.toml"):
        for folder in map(Path.resolve, folders):
            for each in (folder, *folder.parents):
                if os.path.exists(each / marker):
                    return str(each)
    return str(folders[-1].resolve())


def _read(file: Path) -> object:
    try:
        data = file.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from None
    if b"membrane" not in data.replace(b"\0", b""):  # then its faults are none of our business
        return None
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        tools = tomllib.loads(data.decode("utf-8-sig")).get("tool")
    except UnicodeDecodeError:
        raise ValueError(f"{file}: TOML has to be saved as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file}: not valid TOML: {error}") from None
    return tools.get("membrane") if isinstance(tools, dict) else None


def _check(table: object, file: Path) -> Settings:
    where = f"{file}: [tool.membrane]"
    if not isinstance(table, dict):
        raise ValueError(f"{where} has to be a table")
    values: dict[str, Any] = {}
    for key, value in table.items():
        name = key.replace("_", "-")
        if name not in _REQUIREMENTS:
            import difflib

            close = difflib.get_close_matches(name.lower(), _REQUIREMENTS, 1)
            hint = (
                f"did you mean {close[0]!r}?"
                if close
                else f"the keys are {', '.join(_REQUIREMENTS)}"
            )
            raise ValueError(f"{where} has an unknown key {key!r}: {hint}")
        expected, is_valid = _REQUIREMENTS[name]
        if not is_valid(value):
            raise ValueError(f"{where} {key} has to be {expected}, not {value!r}")
        if _REQUIREMENTS[name] in (_FILE, _FOLDER):
            try:
                value = str(file.parent / Path(value).expanduser())
            except RuntimeError:
                raise ValueError(f"{where} {key} is {value!r}, whose home is unknown") from None
        field = name.replace("-", "_")
        if field in values:
            raise ValueError(f"{where} has {name} twice")
        values[field] = tuple(map(str.strip, value)) if name == "allow" else value
    outputs = {key: values.pop(key) for key in [*values] if _REQUIREMENTS.get(key) is _FILE}
    return Settings(**values, outputs=outputs, file=str(file))
