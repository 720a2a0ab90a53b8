import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from paceline import Limiter
from paceline_fastapi import install


@pytest.fixture
def app():
    return FastAPI()


@pytest.fixture
def limiter():
    return Limiter("memory://")


@pytest.fixture
def serve(app, limiter, logs):
    """Installs the limiter and returns a client."""

    def serve(rules=None, *, app=app, limiter=limiter, **keywords):
        install(app, limiter, rules, **keywords)

        async def from_an_address(scope, receive, send):
            await app({**scope, "client": ("192.0.2.1", 1234)}, receive, send)

        return TestClient(from_an_address, raise_server_exceptions=False)

    return serve
