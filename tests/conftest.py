import gc

import pytest
from support import MAKERS, Rig

import membrane
from membrane.registry.debug import debugging


@pytest.fixture(scope="session")
def rig():
    return Rig()  # with no driver this raises, so the tests fail and do not skip


@pytest.fixture
def svm_rig(rig):
    if not rig.has_svm:
        pytest.skip("the driver has no SVM")
    return rig


@pytest.fixture
def threads_rig(rig):
    if rig.is_oclgrind:
        pytest.skip("Oclgrind runs commands only inside blocking calls, and is not thread-safe")
    return rig


@pytest.fixture(params=MAKERS)
def kind(request):
    return request.param


@pytest.fixture
def make(rig, kind):
    if "svm" in kind and not rig.has_svm:
        pytest.skip("the driver has no SVM")
    return lambda: MAKERS[kind](rig)


@pytest.fixture
def debug():
    with debugging():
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
