"""A router's routes with their full paths, across FastAPI's two ways of including routers.

Before 0.137 an included route was copied into the app. Since then the app holds the router.
"""

import copy
from collections.abc import Iterator
from typing import Any

import fastapi.routing
from starlette.routing import BaseRoute, Router

_SET_BY_INCLUSION = (
    "path",
    "path_format",
    "path_regex",
    "param_convertors",
    "dependant",
    "host_regex",
    "app",
)


def effective_routes(router: Router) -> Iterator[BaseRoute]:
    """Yield the routes in the order that they are tried."""
    if not hasattr(fastapi.routing, "iter_route_contexts"):
        yield from router.routes
        return
    for context in fastapi.routing.iter_route_contexts(router.routes):
        # A copy, rather than the context, keeps the `matches` of an app's own route class.
        route = copy.copy(context.original_route)
        for name in _SET_BY_INCLUSION:
            if (value := getattr(context, name, None)) is not None:
                setattr(route, name, value)
        yield route


def routers_within(router: Any) -> Iterator[Router]:
    """Yield a router and every router that it includes."""
    yield router
    for route in router.routes:
        if hasattr(route, "original_router"):
            yield from routers_within(route.original_router)
