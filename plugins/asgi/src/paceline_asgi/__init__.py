"""Paceline for any ASGI app. `Exchange` and `ScopeRequest` are for building adapters on."""

from ._exchange import SCOPE_KEY, Exchange, OnRefusal
from ._middleware import RateLimitMiddleware
from ._request import ScopeRequest, UserSource

__all__ = [
    "SCOPE_KEY",
    "Exchange",
    "OnRefusal",
    "RateLimitMiddleware",
    "ScopeRequest",
    "UserSource",
]
