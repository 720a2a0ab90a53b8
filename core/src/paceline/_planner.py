"""Resolving names and rules into plans, each only once."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any, TypeAlias, TypeVar

from ._binding import Binder, BoundRule
from ._charges import charges_for, merged
from ._errors import ConfigError, unknown_name
from ._keys import own_key
from ._policy import Charge, Policy
from ._rate import MAX_RULES, checked_cost, is_name
from ._request import Request
from ._rule import Entry, Rule, Rules, amended, entries_of

T = TypeVar("T")
Plan: TypeAlias = tuple[BoundRule, ...]

_MAX_PLANS = 16_384


class Planner:
    """The named limiters at one moment, and the plans made from them.

    Defining a name makes a new planner, so a plan can never outlive its definitions.
    """

    def __init__(self, binder: Binder, limiters: Mapping[str, Sequence[Rule]]) -> None:
        self._binder = binder
        self._limiters = limiters
        self._key_plans: dict[Any, list[tuple[Policy, Any]]] = {}
        self.request_plans: dict[Hashable, Plan] = {}

    def defining(self, limiters: Mapping[str, Sequence[Rule]]) -> "Planner":
        """Return a planner that also knows these limiters, which `checked_limiter` gave."""
        return Planner(self._binder, {**self._limiters, **limiters})

    def checked_limiter(self, name: str, rules: Rules) -> list[Rule]:
        if not (isinstance(name, str) and is_name(name)):
            raise ConfigError(f"{name!r} cannot name a limiter: use letters, digits and _ . : -")
        named = [
            rule if rule.name else amended(rule, Rule(name=name))
            for entry in _some(rules)
            for rule in self._rules_of(entry)
        ]
        self.plan(named)
        return named

    def plan(
        self,
        shared: Iterable[Entry],
        own: Iterable[Entry] = (),
        route: str | None = None,
        method: str | None = None,
    ) -> Plan:
        """Bind the rules that cover a method. `own` are those written on the route itself."""
        plan = tuple(
            bound
            for entries, is_own in ((shared, False), (own, True))
            for entry in entries
            for rule in self._rules_of(entry)
            for bound in self._binder.bind(rule, route, is_own and isinstance(entry, Rule))
            if method is None or bound.methods is None or method in bound.methods
        )
        _check_stack([bound.policy for bound in plan])
        return plan

    def key_charges(self, key: str, rules: Rules, cost: int | None) -> list[Charge]:
        """The charges of a call that names its own key."""
        try:
            plan = self._key_plans[rules if type(rules) is not list else tuple(rules)]
        except (KeyError, TypeError):
            plan = self._key_plan(rules)
        key = own_key(key)
        if cost is not None:
            cost = checked_cost(cost)
        charges = []
        for policy, own_cost in plan:
            if cost is None and own_cost is None:
                raise ConfigError(f"the cost of {policy.rate} needs a request; give cost= here")
            charges.append((key, policy, own_cost if cost is None else cost))
        return charges

    def request_charges(self, request: Request, rules: Rules) -> Sequence[Charge]:
        """The charges of a call that takes its keys from a request."""
        name = (tuple(rules) if type(rules) is list else rules, request.route, request.method)
        try:
            plan = self.request_plans[name]
        except (KeyError, TypeError):
            plan = self.plan(_some(rules), (), request.route, request.method)
            remember(self.request_plans, name, plan)
        return charges_for(plan, request)

    def _key_plan(self, rules: Rules) -> list[tuple[Policy, Any]]:
        bound = self.plan(_some(rules))
        if any(rule.when or rule.methods for rule in bound):
            raise ConfigError("a rule with when= or methods= needs a request: use check()")
        computed = {rule.policy.id for rule in bound if callable(rule.cost)}
        charges = merged([("", r.policy, 0 if callable(r.cost) else r.cost) for r in bound])
        plan = [(policy, None if policy.id in computed else cost) for _, policy, cost in charges]
        return remember(self._key_plans, tuple(rules) if type(rules) is list else rules, plan)

    def _rules_of(self, entry: Entry) -> Sequence[Rule]:
        if isinstance(entry, Rule):
            return [entry]
        if entry.name not in self._limiters:
            raise unknown_name("limiter", entry.name, self._limiters)
        return [amended(rule, entry.changes) for rule in self._limiters[entry.name]]


def remember(cache: dict[Any, T], name: Any, plan: T) -> T:
    """Cache a plan. Rules built afresh for each call must not grow the cache without end."""
    if len(cache) >= _MAX_PLANS:
        cache.clear()
    with suppress(TypeError):  # a rule holds an unhashable callable, or the lists are nested
        cache[name] = plan
    return plan


def _some(rules: Rules) -> tuple[Entry, ...]:
    entries = entries_of(rules)
    if not entries:
        raise ConfigError("no rules were given")
    return entries


def _check_stack(policies: Sequence[Policy]) -> None:
    sizes: dict[str, set[tuple[int, int]]] = {}
    for policy in policies:
        sizes.setdefault(policy.id, set()).add((policy.rate.amount, policy.meter.capacity))
        if len(sizes) > MAX_RULES:
            raise ConfigError(f"a request can meet up to {MAX_RULES} rules")
        # Twins share one state, so the tighter must be able to stand for both.
        for one, other in combinations(sizes[policy.id], 2):
            if (one[0] - other[0]) * (one[1] - other[1]) < 0:
                raise ConfigError(f"two rules named {policy.name!r} conflict; name each its own")
