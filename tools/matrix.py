"""Run the tests on the oldest and newest Python and pyopencl, each on PoCL and on Oclgrind."""

import glob
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "matrix"
ENVIRONMENTS = {"3.10": "pyopencl==2025.1", "3.14": "pyopencl"}


def interpreter(version):
    own = BUILD / f"python{version}"
    pyenv = glob.glob(os.path.expanduser(f"~/.pyenv/versions/{version}.*/bin/python"))
    for path in (shutil.which(f"python{version}"), *pyenv, own / "bin/python"):
        if (
            path
            and os.path.exists(path)
            and subprocess.run([path, "-V"], capture_output=True).stdout
        ):
            return path
    conda = shutil.which("micromamba") or shutil.which("conda")
    if conda is None:
        sys.exit(f"Python {version} was not found. Install it, or micromamba to have it fetched.")
    create = [conda, "create", "-q", "-y", "-p", own, "-c", "conda-forge", f"python={version}"]
    subprocess.run(create, check=True)
    return own / "bin/python"


def environment(version, pyopencl):
    folder = BUILD / f"venv{version}"
    subprocess.run([interpreter(version), "-m", "venv", folder], check=True)
    install = ["-m", "pip", "install", "-q", "-U", pyopencl, "-e", f"{ROOT}[test]"]
    subprocess.run([folder / "bin/python", *install], check=True)
    return folder / "bin/python"


def passes(python, driver):
    command = [python, "tools/driver.py", "--only", driver, python, "-m", "pytest", "-q"]
    return subprocess.run(command, cwd=ROOT).returncode == 0


outcomes = {}
for version, pyopencl in ENVIRONMENTS.items():
    python = environment(version, pyopencl)
    for driver in ("pocl", "oclgrind"):
        outcomes[f"Python {version}, {pyopencl}, {driver}"] = passes(python, driver)
for name, passed in outcomes.items():
    print("ok    " if passed else "FAILED", name)
sys.exit(not all(outcomes.values()))
