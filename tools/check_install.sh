#!/bin/sh
# Install from a built wheel and from a git URL, outside the checkout, and run the demo and a replay.
# tools/driver.py runs the installed doctor each time.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp "$root/examples/demo.py" "$root/examples/stray_read.py" .
"${PYTHON:-python3}" -m venv env
env/bin/pip wheel -q --no-deps -w wheels "$root"
for source in wheels/*.whl "git+file://$root"; do
    env/bin/pip install -q --no-compile "$source"
    env/bin/python "$root/tools/driver.py" env/bin/membrane run --html report.html demo.py \
        >out 2>&1 || { cat out; exit 1; }
    grep "Caught UseAfterReleaseError" out
    grep "^membrane: 1 fault raised; " out
    env/bin/python "$root/tools/driver.py" env/bin/membrane run --check stray_read.py >out 2>&1 || :
    grep "^out-of-bounds: kernel 'slope'" out || { cat out; exit 1; }
    test -f env/lib/python*/site-packages/membrane/frontends/startup/sitecustomize.py
    env/bin/pip uninstall -q -y pyopencl-membrane
done
