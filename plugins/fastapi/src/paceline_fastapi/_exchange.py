"""A request's phases in a Starlette app.

Rules are decided at the app's edge, ahead of all authentication. Those that ask for the user
wait for the last router, or for a `RateLimit` dependency if the route has one.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from starlette.exceptions import HTTPException, WebSocketException
from starlette.routing import Router
from starlette.types import ASGIApp, Scope

from paceline import Decision, RateLimited
from paceline.adapter import Rules
from paceline_asgi import AsgiExchange, ScopeRequest

from ._identity import authenticated_user
from ._request import StarletteRequest

if TYPE_CHECKING:
    from ._tree import Branch


class _RefusedRequest(RateLimited, HTTPException):
    """Unwinds the app with no error logged. The refusal replaces whatever is made of it."""

    def __init__(self, decision: Decision) -> None:
        HTTPException.__init__(self, decision.refusal_status)
        self.decision = decision


class _RefusedSocket(RateLimited, WebSocketException):
    def __init__(self, decision: Decision) -> None:
        WebSocketException.__init__(self, 1008)
        self.decision = decision


class AppExchange(AsgiExchange):
    request: StarletteRequest
    decided_at_edge = False

    async def enter(self, root: "Branch") -> bool:
        """Meet the route's rules at the edge, and return whether the request may go on."""
        request = self.request
        target, request.raw_path_params = root.locate(request.scope, request.path)
        request.target = target
        self.meet(target.by_method.get(request.method, target.route))
        if self.preflight:
            return True
        direct = request.routed = target.branch.layers.direct
        await self.gather(self.waiting)
        if self.waiting and direct and not target.user_from_dependency:
            return True  # with nothing in between, one call at the router decides every rule
        if await self.admit(early=True):
            self.decided_at_edge = direct and not self.waiting and "user" not in request.scope
            return True
        request.routed = True
        return False

    async def reach(self, router: Router, scope: Scope) -> None:
        """Decide whatever is left to decide before a router runs, or stop the request."""
        request = self.request
        branch = request.target.branch.lineage.get(id(router))
        if branch is None:
            return
        if not branch.layers.direct:
            self._relocate(branch, scope)
        target = request.target
        if target.branch is not branch:
            return
        if not request.routed:  # what waited only for the native request can now be gathered
            request.routed, request.awaits_user = True, False
        if self.user is None and (branch.layers.authenticates or "user" in scope):
            self.user = authenticated_user
        if (self.waiting or self.gathered) and (target.is_handler or not self.preflight):
            self.preflight = False
            await self.admit_or_stop()

    async def admit_or_stop(self) -> None:
        request = self.request
        if not await self.admit(request.target.user_from_dependency and not request.identified):
            raise self._stop(self.decision_so_far())

    async def answer(self, status: int, sent: Mapping[str, str]) -> None:
        self.request.routed = True
        if self.preflight:  # no handler answered it, so it has no user
            self.request.identify_as(None)
        await super().answer(status, sent)

    async def check(self, rules: Rules, key: str | None, cost: int | None) -> Decision:
        routed, self.request.routed = self.request.routed, True  # middleware may check, too
        try:
            return await super().check(rules, key, cost)
        except RateLimited as refusal:
            raise self._stop(refusal.decision) from None
        finally:
            self.request.routed = routed

    def dressed(self, refusal: ASGIApp) -> ASGIApp:
        return self.request.target.branch.layers.around(refusal)

    def _stop(self, decision: Decision) -> RateLimited:
        is_http = self.request.scope["type"] == "http"
        return _RefusedRequest(decision) if is_http else _RefusedSocket(decision)

    def _relocate(self, branch: "Branch", scope: Scope) -> None:
        """Middleware may have sent the request to another handler than was foreseen.

        The peer stays as it was, since every phase must see one caller.
        """
        request, now = self.request, ScopeRequest(scope)
        request.scope, is_root = scope, len(branch.lineage) == 1
        unmoved = (now.method, now.root, now.path) == (request.method, request.root, request.path)
        if unmoved and is_root and branch.goes_by_path:
            return
        before = request.target, request.raw_path_params, request.method
        request.method = now.method
        request.target, request.raw_path_params = branch.locate(scope, now.path)
        if is_root:
            request.path = now.path
        if (request.target, request.raw_path_params, request.method) != before:
            self.meet(request.target.by_method.get(request.method, request.target.route))
