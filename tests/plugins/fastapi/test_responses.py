from __future__ import annotations

import pytest
from fastapi import HTTPException, WebSocket
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from pydantic import BaseModel
from starlette.testclient import WebSocketDenialResponse

from paceline import limit
from tests.support.asgi import messages_from, scope_for
from tests.support.http import remaining, statuses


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


def test_a_stream_starts_before_its_first_chunk_exists(app, serve):
    sent, sent_before_each_chunk = [], []

    async def chunks():
        for chunk in "ab":
            sent_before_each_chunk.append(len(sent))
            yield chunk

    app.get("/")(lambda: StreamingResponse(chunks()))
    serve("5/day")
    messages_from(app, scope_for(), sent)
    assert sent_before_each_chunk == [1, 2]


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
