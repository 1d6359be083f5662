"""Run the tests on the oldest and newest Python and pyopencl, each on PoCL and on Oclgrind.

Usage: python tools/matrix.py [--oclgrind]    (--oclgrind: only this environment, on Oclgrind)
"""

import glob
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build" / "matrix"
ENVIRONMENTS = {"3.10": "pyopencl==2025.1", "3.14": "pyopencl"}


def oclgrind():
    """Return the environment variables that select Oclgrind."""
    patterns = [f"{prefix}/lib*/**/liboclgrind-rt-icd.so" for prefix in ("/usr/local", "/usr")]
    library = next((f for p in patterns for f in glob.iglob(p, recursive=True)), None)
    if library is None:
        sys.exit("Oclgrind was not found. On Debian or Ubuntu: apt install oclgrind")
    vendors = BUILD / "vendors"
    vendors.mkdir(parents=True, exist_ok=True)
    (vendors / "oclgrind.icd").write_text(library + "\n")
    return {"OCL_ICD_VENDORS": str(vendors), "PYOPENCL_CTX": "oclgrind"}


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
    install = ["-m", "pip", "install", "-q", "-U", pyopencl, "-e", f"{ROOT}[pocl,test]"]
    subprocess.run([folder / "bin/python", *install], check=True)
    return folder / "bin/python"


def test(python, variables):
    options = {"cwd": ROOT, "env": {**os.environ, **variables}}
    name = subprocess.run(
        [python, "tools/check_driver.py"], stdout=subprocess.PIPE, text=True, **options
    )
    passed = (
        not name.returncode
        and not subprocess.run([python, "-m", "pytest", "-q"], **options).returncode
    )
    return passed, name.stdout.strip()


if "--oclgrind" in sys.argv:
    outcomes = [test(sys.executable, oclgrind())]
else:
    drivers = [{"PYOPENCL_CTX": "portable"}, oclgrind()]
    pythons = [environment(*pair) for pair in ENVIRONMENTS.items()]
    outcomes = [test(python, driver) for python in pythons for driver in drivers]
for passed, name in outcomes:
    print("ok    " if passed else "FAILED", name)
sys.exit(not all(passed for passed, _ in outcomes))
