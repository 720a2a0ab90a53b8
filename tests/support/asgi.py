"""Calling an ASGI app with no client in between."""

import asyncio


def scope_for(path="/", method="GET", headers=(), **overrides):
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "scheme": "http",
        "method": method,
        "path": path,
        "root_path": "",
        "query_string": b"",
        "headers": [(name.lower().encode(), value.encode()) for name, value in headers],
        "client": ("192.0.2.1", 1234),
        "server": ("test", 80),
        **overrides,
    }


def messages_from(app, scope, sent=None):
    sent = [] if sent is None else sent
    incoming = asyncio.Queue()
    opening = "websocket.connect" if scope["type"] == "websocket" else "http.request"
    incoming.put_nowait({"type": opening})

    async def send(message):
        sent.append(message)

    asyncio.run(app(scope, incoming.get, send))
    return sent


def status_of(app, path="/", method="GET", **keywords):
    return messages_from(app, scope_for(path, method, **keywords))[0]["status"]
