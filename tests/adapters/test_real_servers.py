import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.adapters.servers import NGINX, nginx, serving
from tests.support.http import statuses
from tests.support.servers import free_port

SERVED = [
    ("uvicorn", "fastapi_app:app"),
    ("uvicorn", "asgi_litestar:app"),
    ("uvicorn", "asgi_quart:app"),
    ("uvicorn", "django_app:asgi"),
    ("gunicorn", "wsgi_app:app"),
    ("gunicorn", "flask_app:create_app()"),
    ("gunicorn", "django_app:wsgi"),
]


def client_of(port, **keywords):
    transport = httpx.HTTPTransport(verify=False, **keywords)  # it has no TLS to load roots for
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=transport, timeout=30)


@pytest.mark.parametrize(("server", "app"), SERVED)
def test_each_example(server, app, shared_redis, tmp_path):
    def logins(name, *passwords):
        bodies = ({"name": name, "password": password} for password in passwords)
        return [client.post("/login", json=body).status_code for body in bodies]

    log = tmp_path / "server.log"
    with (
        serving(server, app, log, RATE_LIMIT_STORAGE=shared_redis.url) as (_, port),
        client_of(port) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        answers = list(pool.map(client.get, ["/hello"] * 16))
        assert sorted(each.status_code for each in answers) == [200] * 4 + [429] * 12
        assert {each.headers["X-RateLimit-Remaining"] for each in answers} == set("0123")
        assert logins("ada", *["open sesame"] * 3, "a", "b", "c") == [200] * 3 + [401, 401, 429]
        assert logins("bob", "open sesame") == [200]
        if app.startswith("fastapi"):
            assert [client.get("/quota", headers={"User": n}).json() for n in "aab"] == [99, 98, 99]
        if app in ("fastapi_app:app", "asgi_quart:app"):
            assert [echoes(port) for _ in range(2)] == [(3, 1008)] * 2
    assert "Traceback" not in log.read_text()


def echoes(port):
    with connect(f"ws://127.0.0.1:{port}/echo", proxy=None) as socket:
        for count in range(9):
            socket.send("a")
            try:
                socket.recv(30)
            except ConnectionClosed as closed:
                return count, closed.rcvd.code
    return None


@pytest.mark.skipif(
    not NGINX and os.environ.get("CI", "").lower() != "true", reason="nginx is not installed"
)
@pytest.mark.parametrize(("server", "app"), [SERVED[0], SERVED[-2]])
def test_behind_nginx_on_a_unix_socket(server, app, shared_redis):
    assert NGINX, "nginx is not installed, and CI must test against the real thing"
    settings = {"RATE_LIMIT_STORAGE": shared_redis.url, "RATE_LIMIT_TRUSTED_PROXIES": "unix"}
    port = free_port()
    with tempfile.TemporaryDirectory() as name:  # short enough for a socket's path
        folder, upstream = Path(name), f"{name}/app.sock"
        with (
            serving(server, app, folder / "server.log", upstream, **settings),
            nginx(port, upstream, folder),
            client_of(port, local_address="127.0.0.1") as one,
            client_of(port, local_address="127.0.0.2") as other,
        ):
            assert statuses(one, *["/hello"] * 5) == [200] * 4 + [429]
            assert statuses(one, "/hello", headers={"X-Forwarded-For": "203.0.113.9"}) == [429]
            assert statuses(other, "/hello") == [200]
