"""The little that a limiter must know of CORS."""

from collections.abc import Mapping

from .._request import Request

EXPOSE_HEADERS = "Access-Control-Expose-Headers"


def is_preflight(request: Request) -> bool:
    """Whether an OPTIONS request claims to be a preflight, which any caller can."""
    return "origin" in request.headers and "access-control-request-method" in request.headers


def answers_as_preflight(status: int, sent: Mapping[str, str]) -> bool:
    """Whether a response came from a CORS layer or the router, and not from a handler or login."""
    return status in (404, 405) or (
        status not in (401, 403)
        and ("access-control-allow-methods" in sent or "access-control-max-age" in sent)
    )


def cors_headers(sent: Mapping[str, str]) -> list[tuple[str, str]]:
    return [
        (name, value)
        for name, value in sent.items()
        if name.startswith("access-control-") or name == "vary"
    ]
