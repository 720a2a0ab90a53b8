"""Calling an app as a server would, with no network in between.

`on_chunk` is called as each piece of the body arrives, and makes the client leave by raising
`Leave`. A crash that reaches the server is a bare 500.
"""

import asyncio
import io
from contextlib import closing, suppress
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import httpx

from tests.support.asgi import scope_for

PEER = "192.0.2.1"


class Leave(Exception):
    pass


class Crash(Exception):
    pass


class Client:
    def __init__(self, app):
        self.app = app

    def get(self, path, **keywords):
        return self.request("GET", path, **keywords)

    def request(self, method, path, headers=(), peer=PEER, root="", on_chunk=None):
        start, chunks = [500, []], []
        with suppress(Crash, Leave):
            self._call(method, path, httpx.Headers(headers), peer, root, start, chunks, on_chunk)
        return httpx.Response(start[0], headers=start[1], content=b"".join(chunks))


class WsgiClient(Client):
    def _call(self, method, path, headers, peer, root, start, chunks, on_chunk):
        environ = {
            "REQUEST_METHOD": method,
            "SCRIPT_NAME": root,
            "PATH_INFO": path.encode().decode("latin-1"),
            "QUERY_STRING": "",
            "REMOTE_ADDR": peer or "",
            "wsgi.input": io.BytesIO(),
            **{f"HTTP_{name.upper().replace('-', '_')}": value for name, value in headers.items()},
        }
        setup_testing_defaults(environ)
        starts = []

        def start_response(status, response_headers, exc_info=None):
            starts.append(status)
            assert len(starts) == 1 or exc_info
            start[:] = int(status[:3]), response_headers
            return chunks.append

        with closing(validator(self.app)(environ, start_response)) as body:
            for chunk in filter(None, body):
                chunks.append(chunk)
                if on_chunk:
                    on_chunk(chunk)


class AsgiClient(Client):
    def _call(self, method, path, headers, peer, root, start, chunks, on_chunk):
        scope = scope_for(
            root + path,
            method,
            [*headers.multi_items(), ("host", "127.0.0.1")],
            client=peer and (peer, 1234),
            root_path=root,
            raw_path=(root + path).encode(),
            asgi={"version": "3.0", "spec_version": "2.3"},
            extensions={},
        )
        incoming = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": b""})
        starts = []

        async def send(message):
            if message["type"] == "http.response.start":
                starts.append(message)
                assert len(starts) == 1
                start[:] = message["status"], message["headers"]
            elif chunk := message.get("body"):
                chunks.append(chunk)
                try:
                    if on_chunk:
                        await asyncio.to_thread(on_chunk, chunk)
                except Leave:
                    incoming.put_nowait({"type": "http.disconnect"})
                    await asyncio.sleep(0.01)
            if message["type"] == "http.response.body" and not message.get("more_body"):
                incoming.put_nowait({"type": "http.disconnect"})

        asyncio.run(self.app(scope, incoming.get, send))
