"""The little that a limiter must know of CORS."""

from ._types import Message, Scope


def is_cross_origin(scope: Scope) -> bool:
    return b"origin" in dict(scope["headers"])


def is_preflight(scope: Scope) -> bool:
    """Whether a request claims to be a preflight, which any caller can."""
    return (
        scope.get("method") == "OPTIONS"
        and is_cross_origin(scope)
        and b"access-control-request-method" in dict(scope["headers"])
    )


def answers_as_preflight(start: Message) -> bool:
    """Whether a response came from a CORS layer or the router, and so not from a handler."""
    return start.get("status") in (404, 405) or any(
        name.lower() in (b"access-control-allow-methods", b"access-control-max-age")
        for name, _ in start.get("headers", ())
    )
