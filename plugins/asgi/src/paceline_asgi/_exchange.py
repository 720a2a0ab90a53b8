"""One request and its response, between an ASGI app and its server."""

from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any, TypeAlias

from paceline import Decision, RateLimited
from paceline.adapter import Exchange, Rules, Site, awaited

from ._request import ScopeRequest
from ._types import App, Message, Receive, Scope, Send
from ._websocket import CLOSE, Socket

OnRefusal: TypeAlias = Callable[[Any, Decision], App | Awaitable[App]]
"""Takes the native request and the decision, and returns the response as an ASGI app."""

_STARTS = {"http.response.start", "websocket.accept", "websocket.http.response.start"}


class AsgiExchange(Exchange):
    """Whatever the app sends after a refusal is replaced by the refusal, so every refusal takes
    the same way out, wherever in the app it was made."""

    request: ScopeRequest
    _socket: Socket | None = None

    def __init__(self, site: Site, request: ScopeRequest, receive: Receive, send: Send) -> None:
        Exchange.__init__(self, site, site.limiter.aio, request, request.scope)
        self._receive = receive
        self._send = send
        self._replaced = False

    async def run(self, app: App, messages: Rules | None = None) -> None:
        """Run the app for a request that was admitted. `messages` are rules for a WebSocket's."""
        scope, receive = self.request.scope, self._receive
        if scope["type"] == "websocket":
            self._socket = Socket(self, receive, self._send, messages)
            receive, self._send = self._socket.receive, self._socket.send
        try:
            try:
                await app(scope, receive, self.send)
            except RateLimited:
                if not (self.refused or (self._socket and self._socket.refused)):
                    raise
            if self.refused and not self._replaced:
                await self.refuse()
            elif self._socket and self._socket.refused:
                await self._socket.close()
        except Exception:
            await self.fail()
            raise
        finally:
            if self.unsettled:
                await self.end()
            self.leave(scope)

    async def send(self, message: Message) -> None:
        kind = message["type"]
        if not self.answered and (kind in _STARTS or kind == "websocket.close"):
            message, sent = _opened(message)
            if self.gathered:  # the app answered before the rules were decided
                await self.admit(early=True)
            if self.preflight or self.waiting or self.unsettled or self.refused:
                status = message.get("status", 101 if kind == "websocket.accept" else 403)
                await self.answer(status, sent)
            self.answered = True
            if self.refused:
                await self.refuse()
            elif kind in _STARTS:
                self._add_headers(message, sent)
        elif self.unsettled and self.answered and kind != "websocket.send":
            size = len(message.get("body", b""))
            await (self.sending(size) if message.get("more_body") else self.end())
        if not self._replaced:
            await self._send(message)

    async def check(self, rules: Rules, key: str | None, cost: int | None) -> Decision:
        try:
            return await super().check(rules, key, cost)
        except RateLimited:
            if self._socket and self.answered:
                self._socket.refused = True
            raise

    async def refuse(self) -> None:
        """Answer with the refusal."""
        self._replaced = self.answered = True
        await self.end()
        scope = self.request.scope
        if scope["type"] == "http" or "websocket.http.response" in (scope.get("extensions") or ()):
            await self.dressed(self._refusal)(scope, self._receive, self._send_refusal)
        else:
            await self._send(CLOSE)

    def dressed(self, refusal: App) -> App:
        """Return the refusal inside any middleware that it must pass through."""
        return refusal

    async def _refusal(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.site.on_refusal is not None:
            own = await awaited(self.site.on_refusal(self.request.native, self.decision))
            await own(scope, receive, send)
            return
        status, content_type, body = self.refusal()
        headers = [(b"content-type", content_type.encode()), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _send_refusal(self, message: Message) -> None:
        if self.request.scope["type"] == "websocket" and message["type"].startswith("http."):
            message = {**message, "type": f"websocket.{message['type']}"}
        if message["type"] in _STARTS:
            message, sent = _opened(message)
            self._add_headers(message, sent)
        await self._send(message)

    def _add_headers(self, start: Message, sent: dict[str, str]) -> None:
        headers = start["headers"]
        for name, value in self.headers(sent):
            headers.append((_as_sent(name), value.encode()))


@lru_cache(maxsize=256)
def _as_sent(name: str) -> bytes:
    return name.lower().encode()


def _opened(start: Message) -> tuple[Message, dict[str, str]]:
    """Return a copy to add headers to, as an app may reuse a message, and the app's headers."""
    headers, sent = [*(start.get("headers") or ())], {}
    for name, value in headers:
        sent[name.decode("latin-1").lower()] = value.decode("latin-1")
    return {**start, "headers": headers}, sent
