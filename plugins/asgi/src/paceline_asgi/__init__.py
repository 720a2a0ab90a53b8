"""Paceline for any ASGI app. `AsgiExchange` and `ScopeRequest` are for building adapters on."""

from paceline.adapter import UserSource

from ._exchange import AsgiExchange, OnRefusal
from ._middleware import RateLimitMiddleware, acheck, check, get_decision
from ._request import ScopeRequest

__all__ = [
    "AsgiExchange",
    "OnRefusal",
    "RateLimitMiddleware",
    "ScopeRequest",
    "UserSource",
    "acheck",
    "check",
    "get_decision",
]
