"""Print the path of a Python of one version, fetching it if need be: python interpreter.py 3.10"""

import shutil
import subprocess
import sys
from pathlib import Path

version = sys.argv[1]
folder = Path(__file__).resolve().parent.parent / "build" / f"python{version}"
found = shutil.which(f"python{version}")
# A shim of pyenv's is on the path even where it cannot run.
if not (found and subprocess.run([found, "-V"], capture_output=True).returncode == 0):
    found = folder / "bin/python"
    if not found.exists():
        conda = shutil.which("micromamba") or shutil.which("conda")
        if conda is None:
            sys.exit(f"Python {version} was not found. Install it, or micromamba to fetch it.")
        create = [conda, "create", "-q", "-y", "-p", folder, "-c", "conda-forge"]
        subprocess.run([*create, f"python={version}"], check=True, stdout=sys.stderr)
print(found)
