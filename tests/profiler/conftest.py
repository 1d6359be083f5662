import pytest
from profiling import Bench


@pytest.fixture(scope="session")
def _bench(rig):
    return Bench(rig)


@pytest.fixture
def bench(need, _bench):
    need("speed", "timestamps")
    return _bench
