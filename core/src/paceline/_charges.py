"""From bound rules to the charges of one request."""

from collections.abc import Iterable, Sequence

from ._binding import BoundRule
from ._policy import Charge, Policy
from ._rate import checked_cost
from ._request import Request


def charge_for(rule: BoundRule, request: Request) -> Charge | None:
    """Run the rule's functions. Whatever they raise is the app's to see."""
    if rule.when is not None and not rule.when(request):
        return None
    cost = rule.cost if isinstance(rule.cost, int) else checked_cost(rule.cost(request))
    return rule.key_of(request), rule.policy, cost


def charges_for(rules: Iterable[BoundRule], request: Request) -> Sequence[Charge]:
    return merged([charge for rule in rules if (charge := charge_for(rule, request))])


def merged(charges: Sequence[Charge]) -> Sequence[Charge]:
    """Charge each allowance once, at the highest cost and under the tightest amount."""
    if len(charges) < 2:
        return charges
    unique: dict[tuple[str, str], Charge] = {}
    for key, policy, cost in charges:
        if twin := unique.get((key, policy.id)):
            policy, cost = min(twin[1], policy, key=_generosity), max(twin[2], cost)
        unique[key, policy.id] = key, policy, cost
    return list(unique.values())


def _generosity(policy: Policy) -> tuple[int, int]:
    return policy.meter.capacity, policy.rate.amount
