"""Limits on an open WebSocket, under the middleware and under `paceline_fastapi.install`."""

import pytest
from fastapi import FastAPI, WebSocket, WebSocketDisconnect
from starlette.testclient import TestClient, WebSocketDenialResponse

from paceline import ConfigError, Limiter, Rule
from paceline_asgi import RateLimitMiddleware, acheck
from paceline_fastapi import install


def user(connection):
    return getattr(connection, "scope", connection)["path"][1:]


@pytest.fixture(params=["middleware", "check-under-middleware", "check-under-install"])
def serve(request, logs):
    """Serves an echo at `/{user}`, with rules for its handshake and for its messages."""

    def serve(rules=None, messages="9/day"):
        app, limiter = FastAPI(), Limiter("memory://")

        @app.websocket("/{name}")
        async def echo(socket: WebSocket):
            await socket.accept()
            async for text in socket.iter_text():
                if request.param != "middleware":
                    await acheck(socket, messages)
                await (socket.close() if text == "bye" else socket.send_text(text))
                if text == "bye":
                    break

        if request.param == "check-under-install":
            install(app, limiter, rules, user=user)
            return TestClient(app)
        own = messages if request.param == "middleware" else None
        return TestClient(RateLimitMiddleware(app, limiter, rules, messages=own, user=user))

    return serve


def echoes(client, path):
    """How many messages come back before the socket is closed, and the code that closes it."""
    with client.websocket_connect(path) as socket:
        for count in range(9):
            socket.send_text("a")
            try:
                socket.receive_text()
            except WebSocketDisconnect as closed:
                return count, closed.code
    return None


@pytest.mark.parametrize(("by", "counts"), [("connection", [2, 2, 2]), ("user", [2, 0, 2])])
def test_a_refused_message_closes_the_socket(serve, by, counts):
    client = serve(messages=Rule("2/day", by=by))
    assert [echoes(client, path) for path in ("/ada", "/ada", "/bob")] == [
        (count, 1008) for count in counts
    ]


def test_a_refused_message_does_not_hand_back_the_handshake(serve):
    client = serve("1/hour", messages=Rule("1/day", by="connection"))
    assert echoes(client, "/ada") == (1, 1008)
    with pytest.raises(WebSocketDenialResponse):
        echoes(client, "/ada")


@pytest.mark.parametrize("closer", ["client", "app", "limiter"])
def test_a_socket_holds_its_place_until_it_closes(serve, closer):
    client = serve(Rule("1/hour", algorithm="concurrency"), Rule("2/day", by="connection"))
    with client.websocket_connect("/ada") as socket:
        socket.send_text("a")
        socket.receive_text()
        with pytest.raises(WebSocketDenialResponse):
            echoes(client, "/bob")
        if closer != "client":
            for text in ["bye"] if closer == "app" else "bc":
                socket.send_text(text)
            while socket.receive()["type"] != "websocket.close":
                pass
            assert echoes(client, "/bob") == (2, 1008)
    assert echoes(client, "/bob") == (2, 1008)


@pytest.mark.parametrize("messages", ["chat", Rule("1/s", by="user")])
def test_a_mistake_in_the_rules_for_messages_stops_start_up(messages):
    with pytest.raises(ConfigError):
        RateLimitMiddleware(FastAPI(), Limiter("memory://"), messages=messages)
