import pytest

from tests.support.fleets import Cluster, Watched
from tests.support.servers import HAS_REDIS, NO_REDIS


@pytest.fixture
def fleet_of():
    if not HAS_REDIS:
        pytest.skip(NO_REDIS)
    fleets = []
    yield lambda kind, **options: fleets.append(kind(**options)) or fleets[-1].start()
    for fleet in fleets:
        fleet.close()


@pytest.fixture
def watched(fleet_of):
    return fleet_of(Watched)


@pytest.fixture(scope="module")
def _shared_cluster():
    if not HAS_REDIS:
        pytest.skip(NO_REDIS)
    with Cluster() as cluster:
        yield cluster.start()


@pytest.fixture
def cluster(_shared_cluster):
    """Tests must leave its nodes running."""
    _shared_cluster.wait_until_whole()
    for node in _shared_cluster.nodes:
        node.admin.flushall()
    return _shared_cluster
