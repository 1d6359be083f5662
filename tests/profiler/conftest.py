import pytest
from profiling import Bench

import membrane


@pytest.fixture(scope="session")
def _bench(rig):
    return Bench(rig)


@pytest.fixture
def bench(need, _bench, monkeypatch):
    need("speed", "timestamps")
    # An earlier test may have read a queue's address, after which no device is called idle.
    for queue in membrane.live("queue"):
        monkeypatch.setattr(queue._mb_timeline.handle, "is_shared", False)
    return _bench
