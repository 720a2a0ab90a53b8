"""The limiter's place around an app."""

from starlette.applications import Starlette
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from paceline.adapter import Gate, Route
from paceline_asgi import SCOPE_KEY, OnRefusal, UserSource

from ._checkpoint import add_checkpoint
from ._exchange import AppExchange
from ._request import StarletteRequest
from ._tree import Tree

EDGE_ATTRIBUTE = "_paceline_edge"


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
            admitted = not await exchange.enter(tree.root, self._user) or await exchange.admit()
        except Exception as error:
            await self._handling(error)(scope, receive, exchange.send)
            return
        if admitted:
            await self.app(scope, receive, exchange.send)
        else:
            request.routed = True
            await exchange.refuse()

    def routes(self) -> list[Route]:
        """Every route of the app as it now is."""
        return self._read_routes("", report="" not in self._trees).routes

    def _verifying(self, send: Send) -> Send:
        """Check the rules once the app's own start-up has added what it will.

        An error raised from here becomes `lifespan.startup.failed`. Raised any earlier, a server
        would take it to mean that the app has no lifespan, and carry on.
        """

        async def send_verified(message: Message) -> None:
            if message["type"] == "lifespan.startup.complete":
                self.routes()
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
    edge: Edge | None = getattr(app, EDGE_ATTRIBUTE, None)
    if edge is not None:
        edge._read_routes(prefix, report=False)
    return edge is not None
