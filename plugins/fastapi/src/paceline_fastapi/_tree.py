"""An app's routes, indexed so that the handler of a request is known before the app runs."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, cast

from fastapi.routing import APIRoute, APIWebSocketRoute
from starlette import routing
from starlette.applications import Starlette
from starlette.convertors import StringConvertor
from starlette.routing import Host, Match, Mount, Router
from starlette.types import Scope

from paceline.adapter import PathIndex, Route, marks_on

from ._handlers import handler_target, rate_limits_of
from ._included import effective_routes, routers_within
from ._layers import Layers, unwrap
from ._target import Target

# Any other `matches` may accept paths that its template does not describe.
_STOCK_MATCHES = {
    cls.matches
    for cls in (routing.Route, routing.WebSocketRoute, APIRoute, APIWebSocketRoute, Mount)
}


class Branch:
    """One router at one place in the app."""

    def __init__(
        self, router: Router, layers: Layers, template: str, host: str, parent: "Branch | None"
    ) -> None:
        self.router = router
        self.layers = unwrap(router.middleware_stack, layers)[1]
        self.template = template
        self.host = host
        self.lineage: dict[int, Branch] = {**(parent.lineage if parent else {}), id(router): self}
        self.index = PathIndex[tuple[Any, Any, Collection[str], Collection[str]]]()
        """Each route; its target or branch; its methods if it matches in the stock way; and its
        parameters that are not plain text."""
        self.missing = Target(self, Route(name=None))
        self.goes_by_path = True
        """Whether nothing but the method and the path decides among its routes."""

    def locate(self, scope: Scope, path: str) -> tuple[Target, dict[str, Any]]:
        """Choose as the router will. Return the target and the path parameters."""
        get_fallback = None
        for route, place, methods, converted in self.index.candidates(path):
            # This is all that a stock route's `matches` comes to, at a third of the cost.
            if scope.get("method") in methods and (found := route.path_regex.match(path)):
                parameters = found.groupdict()
                for name in converted:
                    parameters[name] = route.param_convertors[name].convert(parameters[name])
                if "path_params" in scope:
                    parameters = {**scope["path_params"], **parameters}
                return place, parameters
            match, child = route.matches(scope)
            if match is Match.FULL:
                if isinstance(place, Target):
                    return place, child.get("path_params", {})
                inner = {**scope, **child}
                within = inner["path"].removeprefix(inner.get("root_path", ""))
                return cast(Branch, place).locate(inner, within)
            # FastAPI runs the first GET handler for a HEAD that nothing else takes.
            if (
                match is Match.PARTIAL
                and get_fallback is None
                and scope["method"] == "HEAD"
                and isinstance(place, Target)
                and "GET" in getattr(route, "methods", ())
            ):
                get_fallback = place, child["path_params"]
        return get_fallback or (self.missing, {})


class Tree:
    """All the branches of an app, as they were when it was built.

    Args:
        prefix: The template at which an enclosing app mounts this one.
        has_own_limiter: Is shown each mounted app and its prefix; says whether to leave it alone.
    """

    def __init__(
        self, app: Starlette, prefix: str, has_own_limiter: Callable[[Starlette, str], bool]
    ) -> None:
        self._has_own_limiter = has_own_limiter
        self._places: list[tuple[Branch, Any, Target | Branch | None]] = []
        self.routers: list[Router] = []
        self.routes: list[Route] = []
        self.root = self._explore(Branch(app.router, Layers().with_app(app), prefix, "", None))
        self._fill_indexes()
        watched = [each for router in self.routers for each in routers_within(router)]
        self._seen = [(router, list(router.routes)) for router in watched]

    def is_current(self) -> bool:
        for router, routes in self._seen:  # noqa: SIM110 - every request comes this way
            if router.routes != routes:
                return False
        return True

    def _explore(self, branch: Branch) -> Branch:
        self.routers.append(branch.router)
        for route in effective_routes(branch.router):
            place = self._mounted(route, branch) if isinstance(route, Mount | Host) else None
            self._places.append((branch, route, place))
        return branch

    def _mounted(self, route: Mount | Host, branch: Branch) -> Target | Branch:
        template = branch.template + getattr(route, "path", "")
        host = branch.host + getattr(route, "host", "")
        inner, layers = unwrap(route.app, branch.layers)
        if isinstance(inner, Starlette) and not self._has_own_limiter(inner, template):
            layers, inner = layers.with_app(inner), inner.router
        if isinstance(inner, Router) and id(inner) not in branch.lineage:
            return self._explore(Branch(inner, layers, template, host, branch))
        name, has_user = f"* {host}{template}/*", branch.layers.authenticates
        described = Route(name, f"{template}/{{path:path}}", marks_on(inner), has_user=has_user)
        return Target(branch, described, mount_prefix=template)

    def _fill_indexes(self) -> None:
        uses = {
            (limit, id(route.endpoint))
            for _, route, _ in self._places
            for limit in rate_limits_of(route)
        }
        shared = {limit for limit, count in Counter(each for each, _ in uses).items() if count > 1}
        for branch, route, mounted in self._places:
            place = mounted or handler_target(route, branch, shared)
            if isinstance(place, Target):
                self.routes += place.by_method.values() or [place.route]
            template, methods = "*", ()
            if type(route).matches in _STOCK_MATCHES:
                template = f"{route.path}/*" if mounted else route.path
                methods = getattr(route, "methods", None) or ()
            else:
                branch.goes_by_path = False
            convertors = getattr(route, "param_convertors", {})
            converted = [
                name for name in convertors if type(convertors[name]) is not StringConvertor
            ]
            branch.index.add(template, (route, place, methods, converted))
