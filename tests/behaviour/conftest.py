"""Every test here runs on each storage, sync and async, on a clock that it controls."""

import pytest

from paceline import Limiter
from tests.support.clock import Clock, source_on_test_clock


@pytest.fixture(params=["memory", "real_redis", "fake_redis"])
def server(request):
    return None if request.param == "memory" else request.getfixturevalue(request.param)


@pytest.fixture(autouse=True)
def _lua_on_the_test_clock(monkeypatch):
    monkeypatch.setattr("paceline_redis._script.source_for", source_on_test_clock)


@pytest.fixture
def clock(server):
    return Clock(server and server.admin)


@pytest.fixture
def limiter(server, clock, calling):
    # Without the breaker, a broken script cannot hide behind the fallback.
    config = {"resilience": {"enabled": False}, "storage": {"timeout": 20}}
    limiter = Limiter(server.url if server else "memory://", config=config, clock=clock)
    yield calling(limiter)
    limiter.close()


@pytest.fixture(params=["token_bucket", "sliding_window"])
def algorithm(request):
    return request.param
