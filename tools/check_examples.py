"""Check the manual's examples, and tests/typed_program.py, with mypy and with pyright."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "build" / "examples"  # kept, since the messages point into it

shutil.rmtree(FOLDER, ignore_errors=True)
FOLDER.mkdir(parents=True)
for name, (code, _) in runpy.run_path(ROOT / "tests/manual.py")["EXAMPLES"].items():
    (FOLDER / f"{name.replace('-', '_')}.py").write_text(code)
shutil.copy(ROOT / "tests/typed_program.py", FOLDER)
settings = {"reportUnnecessaryTypeIgnoreComment": "error"}
(FOLDER / "pyrightconfig.json").write_text(json.dumps(settings))

checkers = [
    ["mypy", "--strict", "--allow-untyped-defs", "--allow-untyped-calls", FOLDER],
    ["pyright", "--pythonpath", sys.executable, "--project", FOLDER],
]
sys.exit(max(subprocess.run([sys.executable, "-m", *c], cwd=ROOT).returncode for c in checkers))
