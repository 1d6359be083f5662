"""The code in the manual runs, and prints what the manual says."""

import re

import pytest
from manual import EXAMPLES, PAGES
from support import ROOT, python, script

import membrane
import membrane.testing


def without_what_varies(text):
    return re.sub(r"0x[0-9a-f]+|#\d+|app\.py:\d+", "_", text)


@pytest.mark.sampled(4)
@pytest.mark.unmeasured
@pytest.mark.parametrize("code, shown", EXAMPLES.values(), ids=EXAMPLES)
def test_an_example(tmp_path, code, shown):
    (tmp_path / "app.py").write_text(code)
    runner = ["-m", "pytest", "--membrane"] if "def test_" in code else []
    done = python(*runner, "app.py", cwd=tmp_path)
    assert done.returncode == ("Error:" in shown), done.stdout + done.stderr
    output = without_what_varies(done.stdout + done.stderr)
    assert [line for line in without_what_varies(shown).splitlines() if line not in output] == []


@pytest.mark.exhaustive
def test_values_have_the_types_that_the_hints_promise(svm_rig):
    script(f"""
        import runpy, types, typing, typing_extensions
        def has_type(value, hint):
            origin, parts = typing.get_origin(hint), typing.get_args(hint)
            if origin in (None, types.UnionType, typing.Union):
                return isinstance(value, hint)
            items = list(value.values() if origin is dict else value)
            parts = parts if origin is tuple else parts[-1:] * len(items)
            return isinstance(value, origin) and items and all(map(has_type, items, parts))
        results = []
        typing_extensions.assert_type = lambda *pair: results.append((has_type(*pair), pair))
        runpy.run_path({str(ROOT / "tests/typed_program.py")!r})
        assert len(results) > 20 and [pair for is_right, pair in results if not is_right] == []
    """)


@pytest.mark.exhaustive
def test_the_walk_through_a_leak(tmp_path):
    page, source = (ROOT / "docs/leaks.md").read_text("utf-8"), ROOT / "examples/leaky_solver.py"
    shown = re.search(r"\$ membrane run examples/leaky_solver.py\n(.*?)```", page, re.S)[1]
    assert python("-m", "membrane", "run", source).stderr.startswith(shown)
    fixed = "import collections\n" + source.read_text("utf-8")
    for old, new in re.findall(r"^-(  .*)\n\+(.*)", page, re.M):
        fixed = fixed.replace(old, new)
    (tmp_path / "fixed.py").write_text(fixed)
    assert python("-m", "membrane", "run", "--fail-on-leak", tmp_path / "fixed.py").returncode == 0


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    for module in (membrane, membrane.testing):
        for name in module.__all__:
            assert getattr(module, name).__doc__ and re.search(rf"[` ]{name}[`(.]", reference), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = target or page.name
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.M)
            assert anchor in [
                re.sub("[`',]", "", text.lower()).replace(" ", "-") for text in headings
            ]
