import pytest

from tests.support.fleets import Cluster, Watched


@pytest.fixture
def fleet_of(redis_binary):
    fleets = []
    yield lambda kind, **options: fleets.append(kind(**options)) or fleets[-1].start()
    for fleet in fleets:
        fleet.close()


@pytest.fixture
def watched(fleet_of):
    return fleet_of(Watched)


@pytest.fixture(scope="module")
def _shared_cluster(redis_binary):
    with Cluster() as cluster:
        yield cluster.start()


@pytest.fixture
def cluster(_shared_cluster):
    """Tests must leave its nodes running."""
    _shared_cluster.wait_until_whole()
    for node in _shared_cluster.nodes:
        node.admin.flushall()
    return _shared_cluster
