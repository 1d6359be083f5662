"""Name the OpenCL device that will be used, or say what to install."""

import sys

import pyopencl as cl

try:
    device = cl.create_some_context(interactive=False).devices[0]
except (cl.Error, RuntimeError) as error:
    sys.exit(
        f"No usable OpenCL driver was found ({error}).\n"
        "Install your GPU vendor's driver, or PoCL for the CPU:\n"
        "  Debian, Ubuntu:  apt install pocl-opencl-icd\n"
        "  Fedora:          dnf install pocl\n"
        "  conda:           conda install -c conda-forge pocl"
    )
print(
    f"Python {sys.version.split()[0]}, pyopencl {cl.VERSION_TEXT}, "
    f"{device.platform.name} {device.driver_version}, {device.name}"
)
