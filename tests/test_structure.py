"""The shape of the source, which no behaviour would show."""

import ast
import re
import sys
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pyopencl
import pyopencl.tools
from support import ROOT

LAYERS = """registry boundary sourcemap refusals control findings workers leakcheck sanitizer replay
profiler stalls reports doctor frontends""".split()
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


def nodes(*kinds, among=FILES):
    for module in among:
        yield from ((module, node) for node in ast.walk(FILES[module]) if isinstance(node, kinds))


def test_no_class_name_is_used_twice():
    names = Counter(node.name.lstrip("_") for _, node in nodes(ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_only_the_boundary_uses_pyopencls_private_names():
    owners = [pyopencl, pyopencl._cl, pyopencl.tools, pyopencl.Program, pyopencl.Kernel]
    private = {
        name for owner in owners for name in vars(owner) if re.match("_(?!mb_)[a-zA-Z]", name)
    }
    assert {"_cl", "_enqueue_read_buffer", "_first_arg_dependent_caches"} <= private
    outside = [module for module in FILES if not module.startswith("membrane.boundary")]
    used = {(m, node.attr) for m, node in nodes(ast.Attribute, among=outside)}
    used |= {(m, node.value) for m, node in nodes(ast.Constant, among=outside)}
    used |= {(m, part) for m in outside for each in imports(m) for part in each.split(".")}
    assert [(module, name) for module, name in used if name in private] == []


def test_the_core_names_no_feature():
    feature = re.compile("leak|hazard|sanitiz|budget|scope|pytest|finding|frontend", re.I)
    core = [*ROOT.glob("membrane/registry/**/*.py"), *ROOT.glob("membrane/boundary/**/*.py")]
    assert core and [path.name for path in core if feature.search(path.read_text())] == []


def test_each_package_has_a_folder_of_tests():
    assert [name for name in LAYERS if not list(ROOT.glob(f"tests/{name}/test_*.py"))] == []
