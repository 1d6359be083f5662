import gc
import os
import textwrap
from collections import Counter

import pytest
from corpus import END, START
from hazards import BLANK, Lab
from support import MAKERS, Rig, python

import membrane
from membrane.registry.listeners import SiteRecorder, subscribed
from membrane.replay import oclgrind


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    seen = Counter()
    for item in items:
        if mark := item.get_closest_marker("sampled"):
            # A module's mark counts all its cases together, and a test's own mark only its own.
            among = item.function if mark in item.own_markers else item.module
            if seen[among] % mark.args[0]:
                item.add_marker("exhaustive")
            seen[among] += 1


def pytest_addoption(parser):
    parser.addoption("--part", metavar="I/N", help="run only the I-th of every N tests, from 0")


class _Part:
    @pytest.hookimpl(trylast=True)  # after -m and -k have selected
    def pytest_collection_modifyitems(self, config, items):
        index, count = map(int, config.option.part.split("/"))
        items[:] = items[index % count :: count]


def pytest_configure(config):
    if config.option.part:
        config.pluginmanager.register(_Part())


def pytest_collection_finish():
    # Hundreds of tests collect garbage, and each would go through all of pytest and its tests.
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def rig():
    return Rig()  # with no driver this raises, so the tests fail and do not skip


@pytest.fixture
def need(rig):
    """Skip unless the driver has these of `support.ABILITIES`."""

    def need(*abilities):
        for ability in abilities:
            if not rig.offers(ability):
                pytest.skip(f"the driver lacks: {ability}")
        return rig

    return need


@pytest.fixture
def svm_rig(need):
    return need("SVM")


@pytest.fixture
def threads_rig(need):
    return need("threads")


@pytest.fixture(params=MAKERS)
def kind(request):
    return request.param


@pytest.fixture
def make(rig, need, kind):
    if "svm" in kind:
        need("SVM")
    return lambda: MAKERS[kind](rig)


@pytest.fixture(scope="session")
def lab():
    # Not the shared rig: once a test has read its queue's address, a race on it is only a note.
    return Lab(Rig())


@pytest.fixture(params=BLANK)
def memory_kind(request, need):
    if "svm" in request.param:
        need("SVM")
    return request.param


@pytest.fixture
def debug():
    with subscribed(SiteRecorder()):
        yield


@pytest.fixture
def no_gc():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def growth(rig, no_gc):
    """A function that gives device, pool, pending and host bytes, less those at the start."""

    def totals():
        now = membrane.stats()
        return now.device_bytes, now.pool_bytes, now.pending_bytes, now.host_bytes

    rig.queue.finish()
    start = totals()
    return lambda: tuple(now - then for now, then in zip(totals(), start, strict=True))


@pytest.fixture
def report(tmp_path):
    """A function that runs a program with `--fail-on-leak`, and gives its status and its stderr."""

    def run(source, *flags, start=START, end=END, env=None):
        (tmp_path / "p.py").write_text(start + textwrap.dedent(source) + end)
        command = "-m", "membrane", "run", "--fail-on-leak", *flags, "p.py"
        done = python(*command, cwd=tmp_path, env={"PYTHONWARNINGS": "ignore", **(env or {})})
        return done.returncode, done.stderr

    return run


@pytest.fixture
def with_oclgrind():
    if oclgrind.library() is None:
        assert not os.environ.get("CI"), "CI has to have Oclgrind"
        pytest.skip("Oclgrind is not installed")


@pytest.fixture
def without_oclgrind(monkeypatch):
    monkeypatch.setenv(oclgrind.VARIABLE, "none")
