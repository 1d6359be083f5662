"""``[tool.membrane]``, as ``membrane run`` reads it."""

import pytest
from support import python

pytestmark = [pytest.mark.sampled(9), pytest.mark.unmeasured]

LEAK = "from support import *\nrig = Rig()\nkept = [rig.buffer() for _ in range(50)]\n"


@pytest.fixture
def run(tmp_path):
    """A function that saves settings, and runs a program from a folder below them."""
    (tmp_path / "app").mkdir()
    (tmp_path / "app/p.py").write_text(LEAK)

    def run(settings, *flags, head="[tool.membrane]\n", encoding="utf-8"):
        (tmp_path / "pyproject.toml").write_bytes((head + settings).encode(encoding))
        return python("-m", "membrane", "run", *flags, "p.py", cwd=tmp_path / "app")

    return run


def test_settings_are_defaults_and_flags_win(run, tmp_path):
    settings = 'fail-on-leak = true\njson = "s.json"\nhard-budget = "1 MiB"'
    assert run(settings).returncode == 3 and (tmp_path / "s.json").exists()
    assert run(settings, "--no-fail-on-leak", "--json=t.json").returncode == 0
    assert (tmp_path / "app/t.json").exists()
    assert "would pass the hard limit of 8 KiB" in run(settings, "--hard-budget=8KiB").stderr


def test_patterns_add_up_and_a_scripts_own_project_counts(run, tmp_path):
    assert "; 1 excused" in run('allow = ["*.kept*"]', "--allow=other").stderr
    assert "; 1 excused" in python("-m", "membrane", "run", tmp_path / "app/p.py").stderr


def test_only_the_nearest_file_counts(run, tmp_path):
    (tmp_path / "app/pyproject.toml").write_text("not even TOML")
    assert run("fail-on-leak = true").returncode == 0


def test_as_people_save_and_type_it(run):
    assert (
        run("fail_on_leak = true\r\n", head="[tool.membrane]\r\n", encoding="utf-8-sig").returncode
        == 3
    )
    done = run("fail-on-leak = true", encoding="utf-16")
    assert done.returncode == 2 and "UTF-8" in done.stderr


@pytest.mark.parametrize(
    "settings, cause",
    [
        ("alow = []", "unknown key 'alow': did you mean 'allow'?"),
        ("zzz = 1", "unknown key 'zzz': the keys are allow,"),
        ('allow = "*kept*"', "allow has to be a list"),
        ('allow = [""]', "allow has to be a list"),
        ('fail-on-leak = "yes"', "fail-on-leak has to be true or false"),
        ("frames = true", "frames has to be a positive whole number"),
        ("every = nan", "every has to be a positive number"),
        ("pytest = true", 'pytest has to be one of "off"'),
        ('hard-budget = "1,5G"', "hard-budget '1,5G' is ambiguous"),
        ('html = "~nobody-of-this-name/r.html"', "whose home is unknown"),
        ('json = "a\\u0000b"', "json has to be the name of a file"),
        ("every = 1" + "0" * 400, "every has to be a positive number"),
        pytest.param("frames = 1" + "0" * 5000, "not valid TOML", id="long"),
        pytest.param("allow = " + "[" * 5000, "not valid TOML", id="deep"),
        ("budget = -inf", "is negative"),
        ("budget = 1\nbudget = 2", "not valid TOML"),
        ("hard-budget = 1\nhard_budget = 2", "hard-budget twice"),
    ],
)
def test_a_bad_setting_is_named_before_the_program_starts(run, settings, cause):
    done = run(settings)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr and "pyproject.toml" in done.stderr, done.stderr
