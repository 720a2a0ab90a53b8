"""Reading a route's limits off its handler and its dependencies."""

import inspect
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from starlette.endpoints import HTTPEndpoint
from starlette.routing import WebSocketRoute

from paceline import ConfigError
from paceline.adapter import Marks, Route, marks_on, methods_text

from ._dependency import RateLimit
from ._target import Target

if TYPE_CHECKING:
    from ._tree import Branch

_CLASS_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY")


def handler_target(route: Any, branch: "Branch", shared: set[RateLimit]) -> Target:
    """Describe a route that has an endpoint. `shared` are the `RateLimit`s on several."""
    template = branch.template + getattr(route, "path", "")
    endpoint = getattr(route, "endpoint", None)
    limits = rate_limits_of(route)
    users = {limit.user for limit in limits if limit.user is not None}
    if len(users) > 1:
        raise ConfigError(f"{template}: its RateLimit dependencies must all name the same user=")

    def described(methods: str, marks: Marks) -> Route:
        own = [entry for limit in limits if limit not in shared for entry in limit.entries]
        return Route(
            name=f"{methods} {branch.host}{template}",
            template=template,
            marks=Marks((*marks.entries, *own), marks.exempt),
            shared=tuple(entry for limit in limits if limit in shared for entry in limit.entries),
            has_user=bool(users) or branch.layers.authenticates,
        )

    by_method = {}
    if inspect.isclass(endpoint) and issubclass(endpoint, HTTPEndpoint):
        for method in _CLASS_METHODS:
            serving = "GET" if method == "HEAD" and not hasattr(endpoint, "head") else method
            if handler := getattr(endpoint, serving.lower(), None):
                by_method[method] = described(serving, marks_on(handler, endpoint))
    return Target(
        branch,
        described(_methods_text(route), marks_on(endpoint)),
        by_method,
        is_handler=True,
        dependencies=tuple(limits),
        user_from_dependency=bool(users),
        path_fields={
            field.alias: field for each in _dependants(route) for field in each.path_params
        },
    )


def rate_limits_of(route: Any) -> list[RateLimit]:
    calls = (dependant.call for dependant in _dependants(route))
    return list(dict.fromkeys(call for call in calls if isinstance(call, RateLimit)))


def _dependants(route: Any) -> Iterator[Any]:
    pending = [route.dependant] if getattr(route, "dependant", None) else []
    while pending:
        dependant = pending.pop()
        yield dependant
        pending += dependant.dependencies


def _methods_text(route: Any) -> str:
    if isinstance(route, WebSocketRoute):
        return "WEBSOCKET"
    return methods_text(getattr(route, "methods", None) or ())
