"""Fail unless the tests took enough of the branches of each package that judges a program."""

import json
import subprocess
import sys

# In percent.
LEAST = {"registry": 95, "boundary": 95}
LEAST |= dict.fromkeys(["sourcemap", "refusals", "findings", "leakcheck"], 90)
LEAST |= dict.fromkeys(["sanitizer", "replay", "profiler", "stalls"], 90)

command = [sys.executable, "-m", "coverage"]
files = json.loads(subprocess.check_output([*command, "json", "-q", "-o", "-"]))["files"]
short = []
for package, least in LEAST.items():
    own = [
        file["summary"] for name, file in files.items() if name.startswith(f"membrane/{package}")
    ]
    taken, total = (sum(each[key] for each in own) for key in ("covered_branches", "num_branches"))
    print(f"{package}: {taken} of {total} branches, {100 * taken / total:.1f}% (at least {least}%)")
    short += [package] * (100 * taken < least * total)
if short:
    folders = ",".join(f"membrane/{package}/*" for package in short)
    subprocess.run([*command, "report", f"--include={folders}"], check=True)
    sys.exit(f"Too few branches were taken in {', '.join(short)}.")
