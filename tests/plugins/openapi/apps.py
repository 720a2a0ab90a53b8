"""Clients of apps that answer every request."""

from starlette.responses import Response
from starlette.testclient import TestClient

from paceline_asgi import RateLimitMiddleware


def client_of(limiter, rules=None, sent=None, **keywords):
    """`sent` are the headers that the app itself sets."""
    return TestClient(RateLimitMiddleware(Response(headers=sent), limiter, rules, **keywords))


def admitted(client, call, attempts=6, **keywords):
    method, _, path = call.rpartition(" ")
    responses = [client.request(method or "GET", path, **keywords) for _ in range(attempts)]
    assert {response.status_code for response in responses} <= {200, 429}
    return sum(response.status_code == 200 for response in responses)
