"""Find an OpenCL driver that builds and runs a kernel, and run a command on it.

Usage: python tools/driver.py [--only pocl|intel|oclgrind] [COMMAND ...]

It tries the machine's own drivers, then the PoCL wheel, then Intel's CPU runtime. The last two
are installed into the environment of the Python that runs this file, which needs no root.
"""

import argparse
import glob
import os
import platform
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"
HAS_WHEELS = sys.platform == "linux" and platform.machine() == "x86_64"
POCL_WHEEL = "pocl-binary-distribution"

LIST = """
import pyopencl as cl
for p, platform in enumerate(cl.get_platforms()):
    for d, _ in enumerate(platform.get_devices()):
        print(f"{p}:{d}", flush=True)
"""
# Listing a device proves little: the PoCL wheel lists CPUs that it cannot compile for.
PROBE = """
import sys, numpy as np, pyopencl as cl
ctx = cl.create_some_context(interactive=False)
queue, out = cl.CommandQueue(ctx), np.zeros(1, np.int32)
buffer = cl.Buffer(ctx, cl.mem_flags.READ_WRITE, 4)
program = cl.Program(ctx, "kernel void f(global int *p) { *p = 7; }").build()
program.f(queue, (1,), None, buffer)
cl.enqueue_copy(queue, out, buffer)
if out[0] != 7:
    sys.exit("a kernel gave the wrong result")
device = queue.device
print(f"Python {sys.version.split()[0]}, pyopencl {cl.VERSION_TEXT}, "
      f"{device.platform.name} {device.driver_version}, {device.name}")
"""
ADVICE = """\
No OpenCL driver that builds and runs a kernel was found.
Install your GPU vendor's driver, or PoCL for the CPU:
  Debian, Ubuntu:  apt install pocl-opencl-icd
  Fedora:          dnf install pocl
  conda:           conda install -c conda-forge pocl"""


def say(text):
    print(text, file=sys.stderr, flush=True)


def python(source, variables):
    command = [sys.executable, "-W", "ignore", "-c", source]
    try:
        return subprocess.run(
            command, env=os.environ | variables, capture_output=True, text=True, timeout=120
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", "error: it hung")


def working(variables):
    """Return `variables` with the choice of a device that passes the probe, or None."""
    devices = python(LIST, variables).stdout.split()
    if devices and not variables and os.environ.get("PYOPENCL_CTX"):
        devices.insert(0, os.environ["PYOPENCL_CTX"])
    for device in devices:
        chosen = variables | {"PYOPENCL_CTX": device}
        done = python(PROBE, chosen)
        if done.returncode == 0:
            say(f"Using {done.stdout.strip()}")
            return chosen
        lines = [line for line in done.stderr.splitlines() if "error" in line.lower()]
        reason = lines[-1] if lines else done.stderr.strip() or f"exit status {done.returncode}"
        say(f"Device {device} cannot build and run a kernel: {reason}")
    return None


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


def oclgrind():
    for prefix in ("/usr/local", "/usr"):
        for path in glob.iglob(f"{prefix}/lib*/**/liboclgrind-rt-icd.so", recursive=True):
            return library(path)
    sys.exit("Oclgrind was not found. On Debian or Ubuntu: apt install oclgrind")


def main():
    named = {"pocl": pocl, "intel": intel, "oclgrind": oclgrind}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=named, help="use this driver and no other")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if find_spec("pyopencl") is None:
        sys.exit("pyopencl is not installed for this Python: run `pip install .` first.")
    for source in [named[options.only]] if options.only else [own, wheel, intel_for_good]:
        variables = source()
        if variables is None:
            continue
        if options.command:
            sys.exit(subprocess.run(options.command, env=os.environ | variables).returncode)
        if python(PROBE, {}).returncode or options.only:
            say("To choose it, set " + " ".join(f"{k}={v}" for k, v in variables.items()))
        return
    sys.exit(ADVICE)


if __name__ == "__main__":
    main()
