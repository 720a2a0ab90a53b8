"""One request and its response, as they pass the limiter."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from paceline import Decision
from paceline.adapter import Gate, Headers, Route, Visit

from ._cors import answers_as_preflight, is_cross_origin, is_preflight
from ._request import ScopeRequest, UserSource
from ._types import App, Message, Receive, Scope, Send

SCOPE_KEY = "paceline.exchange"

OnRefusal: TypeAlias = Callable[[Any, Decision], App | Awaitable[App]]
"""Takes the native request and the decision, and returns the response as an ASGI app."""

_WITH_HEADERS = {"http.response.start", "websocket.accept", "websocket.http.response.start"}
_POLICY_VIOLATION = 1008


class Exchange:
    """Holds a request's visit, and stands between the app and the server's `send`.

    Whatever the app sends after a refusal is replaced by the refusal, so every refusal takes the
    same way out, wherever in the app it was made.
    """

    __slots__ = (
        "_gate",
        "_nested",
        "_on_refusal",
        "_receive",
        "_refused",
        "_replaced",
        "_send",
        "_started",
        "preflight",
        "request",
        "visit",
    )

    visit: Visit
    _gate: Gate

    def __init__(
        self,
        gate: Gate,
        on_refusal: OnRefusal | None,
        request: ScopeRequest,
        receive: Receive,
        send: Send,
    ) -> None:
        outer: Exchange | None = request.scope.get(SCOPE_KEY)
        # Meeting the same gate again is a new request that the app made to itself.
        outer_visit = outer.visit if outer and outer._gate is not gate else None
        self.visit = Visit(gate._limiter.aio, request, outer_visit)
        self.request = request
        self.preflight = request.method == "OPTIONS" and is_preflight(request.scope)
        self._nested = outer_visit is not None
        self._gate = gate
        self._on_refusal = on_refusal
        self._receive = receive
        self._send = send
        self._refused = self._replaced = self._started = False
        request.scope[SCOPE_KEY] = self

    async def meet(self, route: Route | None) -> None:
        """Gather the charges of a route's rules. A preflight's wait to see who answers it."""
        request = self.request
        request.route, plan = self._gate.plan(route, request.method, request.path)
        if self.preflight:
            self.visit.waiting = plan
        else:
            await self.visit.gather(plan)

    async def admit(self, user: UserSource | None = None) -> bool:
        """Charge all that can be charged by now, asking for the user only if a rule needs one."""
        visit, request = self.visit, self.request
        if visit.waiting:
            if user is not None and not request.identified:
                await request.identify_with(user)
            await visit.gather(visit.waiting)
        self._refused = not await visit.decide()
        return not self._refused

    async def send(self, message: Message) -> None:
        if not self._started:
            self._started = True
            if self.preflight and not answers_as_preflight(message):
                self.request.identify_as(None)
                await self.admit()
            elif self.visit.gathered:  # the app answered before the rules were decided
                self._refused = not await self.visit.decide()
            if self._refused:
                self._replaced = True
                await self.refuse()
        if not self._replaced:
            await self._send(
                self._with_headers(message) if message["type"] in _WITH_HEADERS else message
            )

    async def refuse(self) -> None:
        """Answer with the refusal."""
        scope = self.request.scope
        if scope["type"] == "websocket" and "websocket.http.response" not in (
            scope.get("extensions") or ()
        ):
            await self._send({"type": "websocket.close", "code": _POLICY_VIOLATION})
        else:
            await self.dressed(self._respond)(scope, self._receive, self._send_refusal)

    def dressed(self, refusal: App) -> App:
        """Return the refusal inside any middleware that it must pass through."""
        return refusal

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        decision = self.visit.decision
        assert decision is not None
        if self._on_refusal is not None:
            self.request.identified = True  # nothing more will be learnt
            response = self._on_refusal(self.request.native, decision)
            await (await response if inspect.isawaitable(response) else response)(
                scope, receive, send
            )
            return
        status, content_type, body = self._gate.responder.refusal(decision, self.request)
        headers = [(b"content-type", content_type.encode()), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _send_refusal(self, message: Message) -> None:
        if self.request.scope["type"] == "websocket" and message["type"].startswith("http."):
            message = {**message, "type": f"websocket.{message['type']}"}
        await self._send(
            self._with_headers(message) if message["type"] in _WITH_HEADERS else message
        )

    def _with_headers(self, start: Message) -> Message:
        """Add our headers, but none that the app has set itself."""
        if self._nested:
            return start
        headers = list(start.get("headers") or ())
        taken = {name.lower() for name, _ in headers}
        added = []
        for name, value in self.visit.headers(Headers(headers)):
            if (encoded := name.lower().encode()) not in taken:
                headers.append((encoded, value.encode()))
                added.append(encoded)
        if added and is_cross_origin(self.request.scope):
            headers.append((b"access-control-expose-headers", b", ".join(added)))
        return {**start, "headers": headers}
