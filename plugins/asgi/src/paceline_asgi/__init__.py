"""Paceline for any ASGI app. `AsgiExchange` and `ScopeRequest` are for building adapters on."""

from ._exchange import AsgiExchange, OnRefusal
from ._middleware import RateLimitMiddleware, acheck, check, get_decision
from ._request import ScopeRequest

__all__ = [
    "AsgiExchange",
    "OnRefusal",
    "RateLimitMiddleware",
    "ScopeRequest",
    "acheck",
    "check",
    "get_decision",
]
