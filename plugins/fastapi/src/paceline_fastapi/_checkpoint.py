"""A stop just ahead of a router: inside all middleware, and inside the exception handlers."""

from collections.abc import Awaitable
from typing import Any

from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from paceline.adapter import EXCHANGE_KEY

from ._exchange import AppExchange


class Checkpoint:
    def __init__(self, router: Router, inner: ASGIApp) -> None:
        self._router = router
        self._inner = inner

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        exchange = scope.get(EXCHANGE_KEY)
        if isinstance(exchange, AppExchange) and not exchange.decided_at_edge:
            return self._stop(exchange, scope, receive, send)
        return self._inner(scope, receive, send)

    async def _stop(
        self, exchange: AppExchange, scope: Scope, receive: Receive, send: Send
    ) -> None:
        await exchange.reach(self._router, scope)
        await self._inner(scope, receive, send)


def add_checkpoint(router: Router) -> None:
    """Place one inside the router's own middleware, unless it has one."""
    holder: Any = router
    name = "middleware_stack"
    while callable(getattr(getattr(holder, name), "app", None)):
        holder, name = getattr(holder, name), "app"
    if not isinstance(getattr(holder, name), Checkpoint):
        setattr(holder, name, Checkpoint(router, getattr(holder, name)))
