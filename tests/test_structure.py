"""The shape of the source, which no behaviour would show."""

import ast
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from support import ROOT

LAYERS = "registry boundary control findings leakcheck sanitizer reports frontends".split()
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_text())
    for path in ROOT.glob("membrane/**/*.py")
}


def imports(module):
    """Yield all that a module imports anywhere, for types only too."""
    for node in ast.walk(FILES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (
                f"{base}.{a.name}" if f"{base}.{a.name}" in FILES else base for a in node.names
            )


def layer(module):
    name = module.split(".")[1]
    return LAYERS.index(name) if name in LAYERS else len(LAYERS)


def test_imports_point_down_and_make_no_circle():
    graph = {module: {each for each in imports(module) if each in FILES} for module in FILES}
    assert len(list(TopologicalSorter(graph).static_order())) > 60
    assert [(a, b) for a in graph for b in graph[a] if layer(b) > layer(a)] == []


def test_the_registry_needs_only_the_standard_library():
    packages = {each.split(".")[0] for name in FILES if layer(name) == 0 for each in imports(name)}
    assert packages - sys.stdlib_module_names == {"membrane"}
