import asyncio

import pytest

from tests.support.fleets import Watched
from tests.support.servers import wait_until

pytestmark = pytest.mark.usefixtures("logs")


def test_a_failover_keeps_the_count(watched, limiter_on, calling):
    limiter = calling(limiter_on(watched.url))
    assert limiter.attempt("k", "10/year").remaining == 9
    wait_until(lambda: watched.replica.admin.dbsize() == 1)
    watched.primary.stop()
    assert all(limiter.attempt("k", "10/year").degraded for _ in range(5))
    watched.promote_the_replica()
    wait_until(lambda: not limiter.peek("k", "10/year").degraded)  # well before a probe is due
    assert limiter.attempt("k", "10/year").remaining == 8


def test_tls_passwords_and_a_dead_sentinel(fleet_of, limiter_on, tmp_path):
    watched = fleet_of(Watched, secure_in=tmp_path)
    watched.sentinels[0].stop()
    limiter = limiter_on(watched.url, resilience={"enabled": False}, storage={"timeout": 5})
    assert limiter.attempt("k", "1/day")
    assert not asyncio.run(limiter.aio.attempt("k", "1/day"))


def test_an_unknown_service_is_named_in_the_log(watched, limiter_on, logs):
    assert limiter_on(watched.url + "z").attempt("k", "1/day").degraded
    assert "No master found for 'limitsz'" in logs[0]["error"]


@pytest.mark.parametrize("old_primary", ["demoted", "gone"])
def test_an_idle_worker_finds_the_new_primary_in_time(watched, limiter_on, calling, old_primary):
    limiter = calling(limiter_on(watched.url, resilience={"enabled": False}))
    limiter.attempt("k", "10/year")
    wait_until(lambda: watched.replica.admin.dbsize() == 1)
    watched.promote_the_replica()
    sentinel, port = watched.sentinels[0].admin, watched.primary.port
    wait_until(lambda: sentinel.sentinel_masters()["limits"]["port"] == port)
    if old_primary == "gone":
        watched.replica.stop()
    else:
        watched.replica.admin.replicaof("127.0.0.1", port)
    assert limiter.attempt("k", "10/year").remaining == 8
