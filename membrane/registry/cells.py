"""IPython's shell, if this process runs one. IPython is never imported for this."""

from __future__ import annotations

import sys
from typing import Any


def shell() -> Any:
    module = sys.modules.get("IPython.core.interactiveshell")
    return getattr(getattr(module, "InteractiveShell", None), "_instance", None)


def cell_name(file: str) -> str:
    """Return such as ``In[7]`` if `file` stands for a cell, and else nothing.

    A kernel gives a cell the same file each time that it is run, and this is its latest number.
    """
    number = getattr(getattr(shell(), "compile", None), "_filename_map", {}).get(file)
    return "" if number is None else f"In[{number}]"
