"""A request's phases in a Starlette app.

Rules are decided at the app's edge, ahead of all authentication. Those that ask for the user
wait for the last router, or for a `RateLimit` dependency if the route has one.
"""

from typing import TYPE_CHECKING, NoReturn

from starlette.exceptions import HTTPException, WebSocketException
from starlette.routing import Router
from starlette.types import ASGIApp, Scope

from paceline_asgi import Exchange, UserSource

from ._identity import authenticated_user
from ._request import StarletteRequest

if TYPE_CHECKING:
    from ._tree import Branch


class AppExchange(Exchange):
    __slots__ = ("user_source",)

    request: StarletteRequest
    user_source: UserSource | None

    async def enter(self, root: "Branch", user: UserSource | None) -> bool:
        """Meet the route's rules. Return whether any should be decided now, at the edge."""
        request = self.request
        request.target, request.raw_path_params = root.locate(request.scope, request.path)
        self.user_source = user
        direct = request.routed = request.target.branch.layers.direct
        await self._meet_target()
        if self.preflight:
            return False
        # With nothing in between, one call at the router decides every rule.
        return not (direct and self.visit.waiting and not request.target.user_from_dependency)

    async def reach(self, router: Router, scope: Scope) -> None:
        """Decide whatever is left to decide before a router runs, or stop the request."""
        request = self.request
        branch = request.target.branch.lineage.get(id(router))
        if branch is None:
            return
        if not branch.layers.direct:
            await self._relocate(branch, scope)
        target = request.target
        if target.branch is not branch:
            return
        request.routed = True
        if self.preflight and not target.is_handler:
            return
        self.preflight = False
        if self.visit.waiting or self.visit.gathered:
            user = None if target.user_from_dependency else self.user_source or authenticated_user
            if not await self.admit(user):
                self.stop()

    def stop(self) -> NoReturn:
        """Unwind the app. Whatever it makes of this is replaced by the refusal."""
        if self.request.scope["type"] == "websocket":
            raise WebSocketException(1008)
        raise HTTPException(429)

    def dressed(self, refusal: ASGIApp) -> ASGIApp:
        return self.request.target.branch.layers.around(refusal)

    async def _relocate(self, branch: "Branch", scope: Scope) -> None:
        """Middleware may have sent the request to another handler than was foreseen."""
        request = self.request
        before = request.target, request.raw_path_params, request.method
        peer, app_path = request.peer, request.path
        request.follow(scope)
        request.target, request.raw_path_params = branch.locate(scope, request.path)
        request.peer = peer  # every phase must see one caller
        if len(branch.lineage) > 1:
            request.path = app_path
        if (request.target, request.raw_path_params, request.method) != before:
            await self._meet_target()

    async def _meet_target(self) -> None:
        request = self.request
        target = request.target
        route = target.by_method.get(request.method, target.route)
        request.identified = not (route.has_user or self.user_source)
        await self.meet(route)
