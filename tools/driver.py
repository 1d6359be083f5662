"""Fetch an OpenCL driver unless `membrane doctor` finds one that works, and run a command on it.

Usage: python tools/driver.py [--only pocl|intel|rusticl|oclgrind] [COMMAND ...]

It tries the machine's own drivers, then the PoCL wheel, then Intel's CPU runtime. The last two
are installed into the environment of the Python that runs this file, which needs no root.
"""

import argparse
import os
import platform
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"
HAS_WHEELS = sys.platform == "linux" and platform.machine() == "x86_64"
POCL_WHEEL = "pocl-binary-distribution"
RUSTICL_PACKAGE, RUSTICL_LIBRARY = "mesa-opencl-icd", "usr/lib/*/libRusticlOpenCL.so.1"


def say(text):
    print(text, file=sys.stderr, flush=True)


def doctor(variables):
    command = [sys.executable, "-m", "membrane", "doctor", "--no-rules"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def working(variables):
    """Return `variables` with the choice of a device that works, or None."""
    text = doctor(variables).stdout
    for device, problem in re.findall(r"^  (\d+:\d+) .*\n +(FAILS .*)", text, re.M):
        say(f"Device {device} {problem}")
    if (chosen := re.search(r"^Chosen: PYOPENCL_CTX=(\S+), (.*)", text, re.M)) is None:
        return None
    say(f"Using Python {platform.python_version()}, {text.splitlines()[0]}, {chosen[2]}")
    is_as_asked = os.environ.get("PYOPENCL_CTX") and "names no device" not in text
    return variables | {"PYOPENCL_CTX": os.environ["PYOPENCL_CTX"] if is_as_asked else chosen[1]}


def library(path):
    """Select one driver. Given a folder instead, the loader would add the wheel's as well."""
    return working({"OCL_ICD_VENDORS": str(path)})


def pip(*words):
    quiet = ["-q", "--no-input", "--disable-pip-version-check"]
    return subprocess.run([sys.executable, "-m", "pip", *quiet, *words]).returncode == 0


def beside_pyopencl():
    """Return the folder in which the loader in pyopencl's wheel looks for drivers."""
    return Path(find_spec("pyopencl").origin).with_name(".libs")


def own():
    return working({})


def wheel():
    if not HAS_WHEELS or (beside_pyopencl() / "pocl.icd").exists():  # own() has tried that one
        return None
    say(f"Fetching {POCL_WHEEL}, a driver for the CPU, from PyPI into {sys.prefix}.")
    if not pip("install", POCL_WHEEL):
        return None
    found = own()
    if found is None:
        pip("uninstall", "-y", POCL_WHEEL)  # or programs would pick its device
    return found


def intel():
    path = Path(sys.prefix, "lib", "libintelocl.so")
    if HAS_WHEELS and not path.exists():
        say(
            "Fetching Intel's OpenCL runtime for CPUs (intel-opencl-rt, about 800 MB on disk, "
            f"under Intel's own licence) from PyPI into {sys.prefix}."
        )
        pip("install", "intel-opencl-rt", "intel-cmplr-lib-rt")
    return library(path) if path.exists() else None


def intel_for_good():
    found = intel()
    if found is not None and beside_pyopencl().is_dir():  # so that programs find it by themselves
        (beside_pyopencl() / "intel.icd").write_text(found["OCL_ICD_VENDORS"] + "\n")
    return found


def pocl():
    entry = BUILD / "pocl/etc/OpenCL/vendors/pocl.icd"
    if not entry.exists():
        conda = shutil.which("micromamba") or shutil.which("conda")
        if conda is None:
            sys.exit("A current PoCL comes from conda-forge: install micromamba or conda.")
        say(f"Fetching PoCL from conda-forge into {BUILD / 'pocl'}.")
        create = [conda, "create", "-q", "-y", "-p", BUILD / "pocl", "-c", "conda-forge"]
        subprocess.run([*create, "pocl>=7.1"], check=True, stdout=subprocess.DEVNULL)
    return library(entry.read_text().strip())


def rusticl():
    """Unpack Debian's package. Installing it would give every program two more platforms."""
    folder = BUILD / "rusticl"
    if not any(folder.glob(RUSTICL_LIBRARY)):
        if shutil.which("apt-get") is None:
            sys.exit(f"rusticl comes from the package {RUSTICL_PACKAGE} of Debian or Ubuntu.")
        say(f"Unpacking {RUSTICL_PACKAGE} into {folder}.")
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", "-qq", RUSTICL_PACKAGE], cwd=folder, check=True)
        subprocess.run(["dpkg", "-x", max(folder.glob("*.deb")), folder], check=True)
    path = next(folder.glob(RUSTICL_LIBRARY))
    # Mesa 22 needs the first variable for its CPU device, and later releases need the second.
    found = working({"LP_CL": "1", "RUSTICL_ENABLE": "llvmpipe", "OCL_ICD_VENDORS": str(path)})
    if found is None:
        package = max(folder.glob("*.deb"))
        needs = f'"$(dpkg -f {package} Depends)"'
        sys.exit(f"rusticl does not work. Install what it depends on: apt-get satisfy {needs}")
    return found


def oclgrind():
    found = re.search("^Oclgrind: found, (.*)", doctor({}).stdout, re.M)
    if found is None:
        sys.exit("Oclgrind was not found. On Debian or Ubuntu: apt install oclgrind")
    return library(os.path.expanduser(found[1]))


def main():
    named = {"pocl": pocl, "intel": intel, "rusticl": rusticl, "oclgrind": oclgrind}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=named, help="use this driver and no other")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if find_spec("membrane") is None:
        sys.exit("membrane is not installed for this Python: run `pip install .` first.")
    for source in [named[options.only]] if options.only else [own, wheel, intel_for_good]:
        variables = source()
        if variables is None:
            continue
        if options.command:
            sys.exit(subprocess.run(options.command, env=os.environ | variables).returncode)
        if options.only or variables != {"PYOPENCL_CTX": os.environ.get("PYOPENCL_CTX", "0:0")}:
            say("To choose it, set " + " ".join(f"{k}={v}" for k, v in variables.items()))
        return
    done = doctor({})
    sys.exit(f"{done.stdout or done.stderr}\nNo driver that works could be fetched.")


if __name__ == "__main__":
    main()
