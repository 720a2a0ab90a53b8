"""Middleware for an app whose routes cannot be seen."""

from paceline import Limiter
from paceline.adapter import Gate, HandlerCalls, Rules, Site, UserSource

from ._exchange import AsgiExchange, OnRefusal
from ._request import ScopeRequest
from ._types import App, Receive, Scope, Send

# These take a scope, or a framework's request or WebSocket that has one.
_calls = HandlerCalls(
    lambda request: getattr(request, "scope", request),
    "paceline_fastapi.install or paceline_asgi.RateLimitMiddleware",
)
get_decision, check, acheck = _calls.get_decision, _calls.check, _calls.acheck


class RateLimitMiddleware:
    """Applies app-wide rules and `[[routes]]` to HTTP requests and WebSocket handshakes.

    Args:
        rules: App-wide rules.
        messages: Rules for each message that a WebSocket receives. A refusal closes it with 1008.
        user: A function, sync or async, from the scope to the user's id or None.
        on_refusal: A function, sync or async, from the scope and the decision to an ASGI app
            that sends the refusal.
    """

    def __init__(
        self,
        app: App,
        limiter: Limiter,
        rules: Rules | None = None,
        *,
        messages: Rules | None = None,
        user: UserSource | None = None,
        on_refusal: OnRefusal | None = None,
    ) -> None:
        self.app = app
        self._messages = messages
        self._site = Site(limiter, Gate(limiter, rules), user, on_refusal)
        self._site.verify()
        if messages is None:
            self._site.gate.report(())
        else:
            Gate(limiter, messages).verify((), has_user=user is not None)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            await self.app(scope, receive, send)
            return
        exchange = AsgiExchange(self._site, ScopeRequest(scope), receive, send)
        exchange.meet(None)
        try:
            admitted = exchange.preflight or await exchange.admit()
        except Exception:
            await exchange.fail()
            raise
        await (exchange.run(self.app, self._messages) if admitted else exchange.refuse())
