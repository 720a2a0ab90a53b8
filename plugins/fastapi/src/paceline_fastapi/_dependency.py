"""Limits as a FastAPI dependency, for a user whom another dependency authenticates."""

from collections.abc import Callable
from functools import lru_cache
from inspect import Parameter, Signature
from typing import Any

import attrs
from fastapi import Depends
from starlette.requests import HTTPConnection

from paceline import ConfigError, Decision
from paceline.adapter import EXCHANGE_KEY, Route, Rules, entries_from

from ._exchange import AppExchange
from ._identity import starlette_id


class RateLimit:
    """For `Depends(RateLimit(...))` on a route, a router or the app. It yields the decision.

    It takes the arguments of `@limit`. On one handler a bare rate is that route's own, and on
    several it is one allowance for them all.

    Args:
        user: A dependency that returns the user's id, an object with an `id`, or None. It
            serves all the `user` rules of the route, and can be given without rules.
    """

    def __init__(
        self, rate: Rules | None = None, *, user: Callable[..., Any] | None = None, **keywords: Any
    ) -> None:
        only_user = user is not None and rate is None and not keywords
        self.entries = () if only_user else entries_from(rate, keywords)
        self.user = user
        parameters = [Parameter("connection", Parameter.KEYWORD_ONLY, annotation=HTTPConnection)]
        if user is not None:
            parameters.append(Parameter("user", Parameter.KEYWORD_ONLY, default=Depends(user)))
        self.__signature__ = Signature(parameters)

    async def __call__(self, connection: HTTPConnection, user: object = None) -> Decision:
        exchange = connection.scope.get(EXCHANGE_KEY)
        if not isinstance(exchange, AppExchange):
            raise ConfigError("RateLimit needs paceline_fastapi.install(app, limiter)")
        target = exchange.request.target
        if self.user is not None:
            exchange.request.identify_as(starlette_id(user))
        if self not in target.dependencies:  # it came in by an override, for instance
            exchange.meet(_widened(target.route, self))
        await exchange.admit_or_stop()
        return exchange.decision_so_far()


@lru_cache(maxsize=1024)
def _widened(route: Route, limit: RateLimit) -> Route:
    return attrs.evolve(route, shared=(*route.shared, *limit.entries))
