"""The pages of the manual, and their examples as whole programs."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"```python\n(.*?)```\n(?:```text\n(.*?)```)?", re.S)
_SET_UP = _BLOCK.search((ROOT / "docs/guide.md").read_text("utf-8"))[1]

# By name: the program, and the output that the page shows for it.
EXAMPLES = {
    f"{page.stem}-{number}": (code if "import membrane" in code else _SET_UP + code, shown)
    for page in PAGES
    if page.name != "rules.md"
    for number, (code, shown) in enumerate(_BLOCK.findall(page.read_text("utf-8")))
}


class Section(NamedTuple):
    program: str
    command: str
    finding: str
    diff: str


_INTRODUCTION, *_SECTIONS = (ROOT / "docs/rules.md").read_text("utf-8").split("\n## ")
_PARTS = re.compile(
    r"```python\n(.*?)```\n```console\n\$ (.*?)\n\.\.\.\n(.*?)```\n```diff\n(.*?)```", re.S
)
RULES_SET_UP = _BLOCK.search(_INTRODUCTION)[1]
RULE_SECTIONS = {each.split()[0]: Section(*_PARTS.search(each).groups()) for each in _SECTIONS}
