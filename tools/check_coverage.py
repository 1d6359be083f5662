"""Fail unless the tests took at least 95% of the branches of the registry and of the boundary."""

import json
import subprocess
import sys

LEAST = 95

command = [sys.executable, "-m", "coverage"]
subprocess.run(
    [*command, "report", "--include=membrane/registry/*,membrane/boundary/*"], check=True
)
files = json.loads(subprocess.check_output([*command, "json", "-q", "-o", "-"]))["files"]
shares = []
for package in ("membrane/registry/", "membrane/boundary/"):
    summaries = [file["summary"] for name, file in files.items() if name.startswith(package)]
    taken, total = (sum(s[key] for s in summaries) for key in ("covered_branches", "num_branches"))
    shares.append(100 * taken / total)
    print(f"{package}: {taken} of {total} branches, {shares[-1]:.1f}%")
sys.exit(min(shares) < LEAST)
