from __future__ import annotations

import pytest
from fastapi import HTTPException, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from pydantic import BaseModel
from starlette.testclient import WebSocketDenialResponse

from paceline import Limiter, limit
from tests.support.asgi import messages_from, scope_for
from tests.support.http import remaining, statuses

ORIGIN = {"Origin": "https://a.example"}
PREFLIGHT = {**ORIGIN, "Access-Control-Request-Method": "GET"}


class Item(BaseModel):
    name: str


@pytest.mark.parametrize(
    ("number", "status"), [(0, 200), (1, 202), (2, 200), (3, 404), (4, 500), ("x", 422)]
)
def test_the_apps_own_answer_gets_the_headers(app, serve, number, status):
    @app.get("/{number}")
    @limit("5/day")
    def answer(number: int) -> Item:
        if number == 3:
            raise HTTPException(404)
        return [Item(name="a"), JSONResponse({}, 202), FileResponse(__file__)][number]

    response = serve().get(f"/{number}")
    assert (response.status_code, remaining(response)) == (status, 4)


def test_a_stream_starts_before_its_first_chunk_and_is_not_buffered(app, serve):
    sent, sent_before_each_chunk = [], []

    async def chunks():
        for chunk in "ab":
            sent_before_each_chunk.append(len(sent))
            yield chunk

    app.get("/")(lambda: StreamingResponse(chunks()))
    serve("5/day")
    start, *bodies = messages_from(app, scope_for(), sent)
    assert (b"x-ratelimit-remaining", b"4") in start["headers"]
    assert [body["body"] for body in bodies] == [b"a", b"b", b""]
    assert sent_before_each_chunk == [1, 2]


@pytest.mark.parametrize("by", ["ip", "user"])
def test_preflights_are_free_and_a_browser_can_read_the_refusal(app, serve, by):
    app.get("/")(limit("2/minute", by=by)(lambda: "ok"))
    client = serve("2/hour", user=lambda request: "ada")
    app.add_middleware(CORSMiddleware, allow_origins=[ORIGIN["Origin"]], expose_headers=["Own"])
    for status in 200, 200, 429:
        assert client.options("/", headers=PREFLIGHT).status_code == 200
        response = client.get("/", headers=ORIGIN)
        assert response.status_code == status
    assert response.headers.get_list("Access-Control-Allow-Origin") == [ORIGIN["Origin"]]
    exposed = response.headers.get_list("Access-Control-Expose-Headers", split_commas=True)
    assert {"Own", "retry-after", "x-ratelimit-remaining"} <= set(exposed)


@pytest.mark.parametrize("headers", [{}, PREFLIGHT])
def test_an_options_call_that_reaches_a_handler_counts(app, serve, headers):
    runs = []
    app.options("/")(lambda: runs.append(1))
    assert statuses(serve("1/day"), "OPTIONS /", "OPTIONS /", headers=headers) == [200, 429]
    assert runs == [1]


def test_the_app_can_supply_the_refusal(serve):
    def refusal(request, decision):
        return JSONResponse({"path": request.url.path, "limit": decision.limit}, 429)

    response = serve("0/day", on_refusal=refusal).get("/x")
    assert (response.json(), remaining(response)) == ({"path": "/x", "limit": 0}, 0)


def test_a_bug_in_a_rules_function_reaches_the_apps_handlers(app, serve):
    app.get("/")(limit("1/s", cost=lambda request: 1 / 0)(lambda: "ok"))
    app.add_exception_handler(ZeroDivisionError, lambda request, error: JSONResponse({}, 418))
    assert statuses(serve(), "/") == [418]


@pytest.mark.parametrize("by", ["ip", "user"])
def test_websocket_handshakes(app, serve, by):
    @app.websocket("/ws")
    @limit("1/day", by=by)
    async def greet(socket: WebSocket):
        await socket.accept()
        await socket.send_text("hello")

    app.middleware("http")(lambda request, call_next: call_next(request))
    client = serve(user=lambda connection: "ada")
    with client.websocket_connect("/ws") as socket:
        assert socket.receive_text() == "hello"
    with pytest.raises(WebSocketDenialResponse) as denial, client.websocket_connect("/ws"):
        pass
    assert (denial.value.status_code, remaining(denial.value)) == (429, 0)


def test_a_client_without_lifespan_is_counted_in_redis(app, serve, any_redis, logs):
    app.get("/")(lambda: "ok")
    client = serve("3/day", limiter=Limiter(any_redis.url, config={"storage": {"timeout": 20}}))
    assert statuses(client, *["/"] * 4) == [200, 200, 200, 429]  # each on a new event loop
    assert any_redis.admin.dbsize() == 1
    assert not [entry for entry in logs if "storage" in entry["event"]]
