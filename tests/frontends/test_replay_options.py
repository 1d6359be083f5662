"""Each option of replay works as a flag, as a setting, under pytest and in a child process."""

import json
import os

import pytest
from support import python

import membrane
from _membrane_settings import Settings
from membrane.frontends.options import CHECK_OPTIONS

pytestmark = [pytest.mark.sampled(23), pytest.mark.unmeasured]

PROGRAM = '''\
import numpy as np, pyopencl as cl
def test_it():
    queue = cl.CommandQueue(ctx := cl.create_some_context(interactive=False))
    kernel = cl.Program(ctx, """kernel void k(global const float *a, global float *out, int n) {
        int i = get_global_id(0);
        out[i] = %s;
    }""").build().k
    a, out = (cl.Buffer(ctx, 33, hostbuf=np.ones(4096, np.float32)) for _ in range(2))
    for n in range(3):
        kernel(queue, (4096,), None, a, out, np.int32(n)).wait()
    cl.enqueue_copy(queue, np.empty(1, np.float32), out)
if __name__ == "__main__":
    test_it()
'''
# By name: its value, the kernel's expression, and the finding. The default would not give that, or
# would not save it. The limit, which takes findings away, has a test of its own.
OPTIONS = {
    "replay": ("all", "a[i + (n == 2)]", "out-of-bounds"),
    "nan": (True, "a[i] / (n - 2)", "nan"),
    "compare": ("oclgrind", "n == 2 && get_local_size(0) == 1", "device-difference"),
    "save-launches": ("saved", "a[i + 1]", "out-of-bounds"),
}
CHILD = "import subprocess, sys\ndef test_it(): subprocess.run([sys.executable, 'inner.py'])\n"


def flag(name, value):
    return name if value is True else f"{name}={value}"


def with_setting(*command):
    def run(folder, name, value):
        table = f"[tool.membrane]\ncheck = true\n{name} = {json.dumps(value)}\n"
        (folder / "pyproject.toml").write_text(table)
        return *command, "test_p.py"

    return run


def in_a_child(command):
    def run(folder, name, value):
        (folder / "test_p.py").rename(folder / "inner.py")
        (folder / "test_p.py").write_text(CHILD + "if __name__ == '__main__': test_it()")
        return command(folder, name, value)

    return run


def by_flag(folder, name, value):
    return "-m", "membrane", "run", "--" + flag(name, value), "test_p.py"


def by_pytest(folder, name, value):
    return "-m", "pytest", "--membrane-" + flag(name, value), "test_p.py"


def by_call(folder, name, value):
    call = f"membrane.check({name.replace('-', '_')}={value!r})"
    return "-c", f"import membrane, test_p\nwith {call}: test_p.test_it()"


WAYS = {
    "a flag": (by_flag, 4),
    "pytest's flag": (by_pytest, 1),
    "pytest's setting": (with_setting("-m", "pytest"), 1),
    "a call": (by_call, 0),
    "a child of the command": (in_a_child(by_flag), 4),
    "a child of a test": (in_a_child(by_pytest), 1),
    "a child of a block": (in_a_child(by_call), 0),
}


# The options are one value, so each need only be read in each form, and be handed on in some way.
PAIRS = [(name, way) for name in OPTIONS for way in ("a flag", "pytest's setting", "a call")]
PAIRS += [
    ("replay", "a child of the command"),
    ("replay", "a child of a test"),
    ("nan", "a child of a block"),
    ("nan", "pytest's flag"),
]


@pytest.mark.parametrize("name, way", PAIRS)
def test_an_option_takes_effect(tmp_path, request, need, name, way):
    way, status = WAYS[way]
    if name == "compare":
        need("threads"), request.getfixturevalue("with_oclgrind")
    value, expression, rule = OPTIONS[name]
    (tmp_path / "test_p.py").write_text(PROGRAM % expression)
    variables = {} if name == "compare" else {"MEMBRANE_OCLGRIND": "none"}  # it only takes time
    done = python(*way(tmp_path, name, value), cwd=tmp_path, env=variables)
    assert f"{rule}: kernel 'k'" in done.stdout + done.stderr and done.returncode == status
    assert [each.name for each in tmp_path.glob("saved/*")] == ["k-1.npz"] * (value == "saved")


def test_the_default_finds_none_of_those_in_the_third_launch(tmp_path):
    expression = " + ".join(f"({OPTIONS[name][1]})" for name in ("replay", "nan", "compare"))
    (tmp_path / "p.py").write_text(PROGRAM % expression)
    done = python("-m", "membrane", "run", "--check", "--json", "r.json", "p.py", cwd=tmp_path)
    shown = python("-m", "membrane", "show", "r.json", cwd=tmp_path).stdout
    assert done.returncode == 0 and "Replayed 2 of 3 launches." in shown and shown in done.stderr


@pytest.mark.parametrize("command", [by_flag, by_pytest])
@pytest.mark.parametrize(
    "name, value, message",
    [
        ("compare", "9:9", "no such device"),
        ("replay-limit", "1,5G", "is ambiguous"),
        ("save-launches", "test_p.py", "it is no folder"),
    ],
)
def test_a_bad_value_ends_the_run_before_it_starts(tmp_path, command, name, value, message):
    (tmp_path / "test_p.py").write_text("open('ran', 'w')")
    done = python(*command(tmp_path, name, value), cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "way, strict, failure",
    [
        (with_setting("-m", "membrane", "run"), "--strict", 4),
        (by_pytest, "--membrane-strict", 1),
        (in_a_child(by_flag), "--strict", 4),
    ],
)
def test_a_kernel_over_the_limit_is_named_and_fails_a_strict_run(tmp_path, way, strict, failure):
    (tmp_path / "test_p.py").write_text(PROGRAM % "a[i + 1]")
    *command, program = way(tmp_path, "replay-limit", "30k")
    allow = strict.replace("strict", "allow=not-replayed: kernel 'k'*")
    runs = [
        python(*command, *more, program, cwd=tmp_path) for more in ([], [strict], [strict, allow])
    ]
    assert [each.returncode for each in runs] == [0, failure, 0]
    plain, failed, _ = (each.stdout + each.stderr for each in runs)
    assert "membrane: no kernel was replayed; no hazards found on the host; 2 launches" in plain
    assert "Not replayed: kernel 'k' (2 launches), because the arguments came to more" in plain
    assert "not-replayed: kernel 'k' was never replayed" in failed


def test_children_get_the_options_of_the_innermost_open_block():
    def for_children():
        return Settings.from_json(os.environ[CHECK_OPTIONS]).replay

    before = dict(os.environ)
    with membrane.check(replay="all"):
        with membrane.check(replay="none"):
            assert for_children() == "none"
        assert for_children() == "all"
        first, second = membrane.check(replay="sample"), membrane.check(replay="none")
        first.__exit__(None, None, None)  # as when two tasks each have a block
        assert for_children() == "none"
        second.__exit__(None, None, None)
        assert for_children() == "all"
    assert dict(os.environ) == before
