"""The pages of the manual, and their examples as whole programs."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"```python\n(.*?)```\n(?:```text\n(.*?)```)?", re.S)
_SET_UP = _BLOCK.search((ROOT / "docs/guide.md").read_text("utf-8"))[1]

# By name: the program, and the output that the page shows for it.
EXAMPLES = {
    f"{page.stem}-{number}": (code if "import membrane" in code else _SET_UP + code, shown)
    for page in PAGES
    for number, (code, shown) in enumerate(_BLOCK.findall(page.read_text("utf-8")))
}
