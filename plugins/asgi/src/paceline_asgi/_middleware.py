"""Middleware for an app whose routes cannot be seen."""

from paceline import Limiter
from paceline.adapter import Gate, Rules

from ._exchange import Exchange, OnRefusal
from ._request import ScopeRequest, UserSource
from ._types import App, Receive, Scope, Send


class RateLimitMiddleware:
    """Applies app-wide rules and `[[routes]]` to HTTP requests and WebSocket handshakes.

    Args:
        rules: App-wide rules.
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
        user: UserSource | None = None,
        on_refusal: OnRefusal | None = None,
    ) -> None:
        self.app = app
        self._gate = Gate(limiter, rules)
        self._user = user
        self._on_refusal = on_refusal
        self._gate.verify((), has_user=user is not None)
        self._gate.report(())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            await self.app(scope, receive, send)
            return
        request = ScopeRequest(scope, identified=self._user is None)
        exchange = Exchange(self._gate, self._on_refusal, request, receive, send)
        await exchange.meet(None)
        if exchange.preflight or await exchange.admit(self._user):
            await self.app(scope, receive, exchange.send)
        else:
            await exchange.refuse()
