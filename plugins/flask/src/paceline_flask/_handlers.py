"""What a view can ask of the limiter, about the current request."""

from typing import cast

from flask import request

from paceline import Decision, RateLimited
from paceline.adapter import HandlerCalls, Rules

from ._exchange import FlaskExchange

_calls = HandlerCalls(lambda request: request.environ, "paceline_flask.install")


def get_decision() -> Decision:
    """Return the request's decision. It is allowed and has no window if no rule applied."""
    return _calls.get_decision(request)


def check(rules: Rules, *, key: str | None = None, cost: int | None = None) -> Decision:
    """Put the request under further rules, and return its decision over all of them.

    A refusal aborts the view, and is answered like any other.

    Args:
        key: Whose allowance to spend, as in `Limiter.attempt`, in place of each rule's `by`.
        cost: What to spend, in place of each rule's own cost.
    """
    try:
        return _calls.check(request, rules, key=key, cost=cost)
    except RateLimited:
        exchange = cast(FlaskExchange, _calls.exchange_of(request))
        if exchange.answered:  # in a stream, too late for an error handler
            raise
        raise exchange.error() from None
