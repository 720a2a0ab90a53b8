"""The limiter's place around an app."""

from starlette.applications import Starlette
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from paceline.adapter import EXCHANGE_KEY, Route, Site

from ._checkpoint import add_checkpoint
from ._exchange import AppExchange
from ._request import StarletteRequest
from ._tree import Tree

EDGE_ATTRIBUTE = "_paceline_edge"


class Edge:
    """The outermost middleware of an app."""

    app: ASGIApp

    def __init__(self, owner: Starlette, site: Site) -> None:
        self._owner = owner
        self._site = site
        self._trees: dict[str, Tree] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self.app(scope, receive, self._verifying(send))
            return
        outer = scope.get(EXCHANGE_KEY)
        prefix = outer.request.target.mount_prefix if isinstance(outer, AppExchange) else ""
        tree = self._trees.get(prefix)
        if tree is None or not tree.is_current():
            tree = self._read_routes(prefix, report=not prefix and tree is None)
        exchange = AppExchange(self._site, StarletteRequest(scope), receive, send)
        try:
            app = self.app if await exchange.enter(tree.root) else None
        except Exception as error:
            app = self._handling(error)
        await (exchange.refuse() if app is None else exchange.run(app))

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
        self._site.verify(tree.routes, tree.root.layers.authenticates)
        if report:
            self._site.gate.report(tree.routes)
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
