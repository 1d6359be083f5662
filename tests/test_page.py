"""The HTML report, in a real browser."""

import base64
import json
import os
import re
import shutil
import subprocess

import pytest
from support import python

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
HOSTILE = "</script><img src=x onerror=document.title='broken'>"
PROGRAM = f"""
import membrane
from support import *
rig, kept, others = Rig(), [], []
for _ in range(20):
    kept.append(membrane.wrap(rig.buffer(0, 9000), label={HOSTILE!r}))  # <i>source</i>
    others += [rig.buffer(0, 100) for _ in range(2)]
"""
PROBE = """<script>
const rows = () =>
  [...document.querySelectorAll("#leaks tbody tr")].map(r => +r.cells[0].dataset.key);
const orders = [rows()];
for (const column of [0, 0, 1]) {
  document.querySelectorAll("#leaks th button")[column].click();
  orders.push(rows());
}
document.body.textContent = "RESULT" + btoa(JSON.stringify({
  orders, title: document.title, injected: document.querySelectorAll("img, td i").length,
  text: document.querySelector("#leaks").textContent,
  areas: [...document.querySelectorAll("polygon")].map(p => p.getBBox().height),
}));
</script>"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    (folder / "p.py").write_text(PROGRAM)
    assert python("-m", "membrane", "run", "--html", "r.html", "p.py", cwd=folder).returncode == 0
    return folder / "r.html"


def test_the_page_fetches_nothing(page):
    assert not re.search(r"<\w+ [^>]*(src|href)=|url\(|@import", page.read_text())


@pytest.mark.skipif(
    BROWSER is None and not os.environ.get("CI"), reason="Chromium is not installed"
)
def test_it_draws_sorts_and_keeps_text_as_text(page):
    probe = page.with_name("probe.html")
    probe.write_text(page.read_text() + PROBE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = [BROWSER, *flags.split(), f"--user-data-dir={page.parent}/profile", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=200).stdout
    seen = json.loads(base64.b64decode(re.search(r"RESULT([\w+/=]{20,})", dom)[1]))
    big, small = 20 * 36_000, 40 * 400
    assert seen["orders"] == [[big, small], [small, big], [big, small], [big, small]]
    assert seen["title"] == "membrane: p.py" and seen["injected"] == 0
    assert HOSTILE in seen["text"] and "<i>source</i>" in seen["text"]
    assert len(seen["areas"]) == 2 and all(height > 50 for height in seen["areas"])
