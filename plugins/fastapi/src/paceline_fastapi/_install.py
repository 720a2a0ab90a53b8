"""Putting a limiter around an app."""

from starlette.applications import Starlette
from starlette.types import ASGIApp

from paceline import ConfigError, Limiter
from paceline.adapter import Gate, Rules, Site, UserSource
from paceline_asgi import OnRefusal

from ._edge import EDGE_ATTRIBUTE, Edge
from ._publish import Publisher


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
    if hasattr(app, EDGE_ATTRIBUTE):
        raise ConfigError("this app already has a limiter")
    if app.middleware_stack is not None:
        raise ConfigError("install the limiter before the app starts, not in its lifespan")
    gate = Gate(limiter, rules)
    edge = Edge(app, Site(limiter, gate, user, on_refusal))
    setattr(app, EDGE_ATTRIBUTE, edge)
    publisher = Publisher(edge, gate, own_body=on_refusal is not None)
    publisher.attach(app)
    build_stack = app.build_middleware_stack

    # Around the whole stack, where `add_middleware` cannot reach: a 500 needs its headers too.
    def build_with_edge() -> ASGIApp:
        publisher.attach(app)
        edge.app = build_stack()
        return edge

    app.build_middleware_stack = build_with_edge  # type: ignore[method-assign]
