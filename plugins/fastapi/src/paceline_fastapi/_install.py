"""Putting a limiter around an app."""

from starlette.applications import Starlette
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from paceline import ConfigError, Limiter
from paceline.plugin import Gate, Rules
from paceline_asgi import SCOPE_KEY, OnRefusal, UserSource

from ._checkpoint import add_checkpoint
from ._exchange import AppExchange
from ._request import StarletteRequest
from ._tree import Tree

_ATTRIBUTE = "_paceline_edge"


def install(
    app: Starlette,
    limiter: Limiter,
    rules: Rules | None = None,
    *,
    user: UserSource | None = None,
    on_refusal: OnRefusal | None = None,
) -> None:
    """Limit a FastAPI or Starlette app. Routes and middleware may be added before or after.

    Args:
        rules: App-wide rules.
        user: A function, sync or async, from Starlette's request to the user's id or None. It
            runs on the event loop, after the app's middleware. Left out, the user is that of
            Starlette's `AuthenticationMiddleware`.
        on_refusal: A function, sync or async, from the request and the decision to a `Response`.
    """
    if not isinstance(app, Starlette):
        raise ConfigError(f"expected a FastAPI or Starlette app, not {type(app).__name__}")
    if hasattr(app, _ATTRIBUTE):
        raise ConfigError("this app already has a limiter")
    if app.middleware_stack is not None:
        raise ConfigError("install the limiter before the app starts, not in its lifespan")
    edge = Edge(app, Gate(limiter, rules), user, on_refusal)
    setattr(app, _ATTRIBUTE, edge)
    build_stack = app.build_middleware_stack

    # Around the whole stack, where `add_middleware` cannot reach: a 500 needs its headers too.
    def build_with_edge() -> ASGIApp:
        edge.app = build_stack()
        return edge

    app.build_middleware_stack = build_with_edge  # type: ignore[method-assign]


class Edge:
    """The outermost middleware of an app."""

    app: ASGIApp

    def __init__(
        self, owner: Starlette, gate: Gate, user: UserSource | None, on_refusal: OnRefusal | None
    ) -> None:
        self._owner = owner
        self._gate = gate
        self._user = user
        self._on_refusal = on_refusal
        self._trees: dict[str, Tree] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, self._verifying(send))
            return
        outer = scope.get(SCOPE_KEY)
        prefix = outer.request.target.mount_prefix if isinstance(outer, AppExchange) else ""
        tree = self._trees.get(prefix)
        if tree is None or not tree.is_current():
            tree = self._read_routes(prefix, report=not prefix and tree is None)
        request = StarletteRequest(scope, identified=False)
        exchange = AppExchange(self._gate, self._on_refusal, request, receive, send)
        try:
            admitted = not exchange.enter(tree.root, self._user) or await exchange.admit()
        except Exception as error:
            await self._handling(error)(scope, receive, exchange.send)
            return
        if admitted:
            await self.app(scope, receive, exchange.send)
        else:
            request.routed = True
            await exchange.refuse()

    def _verifying(self, send: Send) -> Send:
        """Check the rules once the app's own start-up has added what it will.

        An error raised from here becomes `lifespan.startup.failed`. Raised any earlier, a server
        would take it to mean that the app has no lifespan, and carry on.
        """

        async def send_verified(message: Message) -> None:
            if message["type"] == "lifespan.startup.complete":
                self._read_routes("", report="" not in self._trees)
            await send(message)

        return send_verified

    def _read_routes(self, prefix: str, report: bool) -> Tree:
        tree = Tree(self._owner, prefix, _start_own_limiter)
        has_user = self._user is not None or tree.root.layers.authenticates
        self._gate.verify(tree.routes, has_user)
        if report:
            self._gate.report(tree.routes)
        for router in tree.routers:
            add_checkpoint(router)
        self._trees[prefix] = tree
        return tree

    def _handling(self, error: Exception) -> ASGIApp:
        """An error in a rule's function goes to the app's handlers, as if raised inside it."""

        async def fail(scope: Scope, receive: Receive, send: Send) -> None:
            raise error

        handlers = dict(self._owner.exception_handlers)
        last_resort = handlers.pop(Exception, handlers.pop(500, None))
        return ServerErrorMiddleware(
            ExceptionMiddleware(fail, handlers), last_resort, self._owner.debug
        )


def _start_own_limiter(app: Starlette, prefix: str) -> bool:
    """A mounted app gets no lifespan, so its rules are checked with those of its parent."""
    edge: Edge | None = getattr(app, _ATTRIBUTE, None)
    if edge is not None:
        edge._read_routes(prefix, report=False)
    return edge is not None
