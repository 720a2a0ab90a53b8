"""Binding a rule to a limiter's defaults, algorithms and resolvers."""

import json
from typing import Any

import attrs

from ._config.settings import Defaults
from ._context import Context
from ._errors import ConfigError, unknown_name
from ._keys import KeyMaker, Keys, parts_of
from ._policy import Policy
from ._rate import Rate, parse_rates, window_from_seconds
from ._rule import Condition, Cost, Rule
from ._text import canonical, digest

_RULE_KEYWORDS = attrs.fields_dict(Rule).keys() - {"options"}


@attrs.frozen(eq=False)
class BoundRule:
    """One rate of a rule, ready to charge a request."""

    policy: Policy
    key_of: KeyMaker
    cost: Cost
    when: Condition | None
    methods: frozenset[str] | None

    @property
    def label(self) -> str:
        return self.policy.name or str(self.policy.rate)

    @property
    def by_user(self) -> bool:
        return "user" in self.policy.by.split("+")


class Binder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._keys = Keys(context.key_resolvers)
        self._defaults = context.config[Defaults]
        with context.config.blaming("defaults.algorithm"):
            context.algorithms.named(self._defaults.algorithm)
        with context.config.blaming("defaults.by"):
            self._keys.from_parts(sorted(parts_of(self._defaults.by)))

    def bind(self, rule: Rule, route: str | None, per_route: bool) -> list[BoundRule]:
        """Bind a rule for one route. With `per_route`, the default `by` gains `route`."""
        by, key_of, scope = self._sharing(rule, route, per_route)
        algorithm = canonical(rule.algorithm or self._defaults.algorithm)
        meter_for = self._context.algorithms.named(algorithm)
        options = self._options(rule)
        cost = self._defaults.cost if rule.cost is None else rule.cost
        bound = []
        for rate in self._rates(rule):
            meter = meter_for(rate, rule.burst, options)
            # Stored state is found by this list: to change it is to change the format.
            identity = [
                algorithm,
                rate.window,
                by,
                scope,
                rule.name or [rate.amount, meter.capacity],
            ]
            policy = Policy(
                id=digest(json.dumps(identity))[:10].decode(),
                name=rule.name,
                rate=rate,
                by=by,
                algorithm=algorithm,
                meter=meter,
                options=options,
            )
            bound.append(BoundRule(policy, key_of, cost, rule.when, rule.methods))
        return bound

    def _sharing(
        self, rule: Rule, route: str | None, per_route: bool
    ) -> tuple[str, KeyMaker, str | None]:
        """Return `by` in one spelling, its key maker, and the route if the policy is to hold it."""
        if callable(rule.by):
            if rule.name is None:
                raise ConfigError(f"{rule!r} has a function as by, so it needs a name=")
            return "function", self._keys.from_function(rule.by), None
        parts = parts_of(self._defaults.by if rule.by is None else rule.by)
        if per_route and rule.by is None:
            parts.add("route")
        by = "+".join(sorted(parts))
        if route is None or "route" not in parts or len(parts) == 1:
            return by, self._keys.from_parts(sorted(parts)), None
        # The route goes into the policy, so that all of a caller's state is under one key.
        return by, self._keys.from_parts(sorted(parts - {"route"})), route

    def _rates(self, rule: Rule) -> tuple[Rate, ...]:
        if rule.rate is not None:
            return parse_rates(rule.rate)
        amount = self._defaults.max_attempts if rule.max_attempts is None else rule.max_attempts
        seconds = rule.window_seconds or self._defaults.window_seconds
        return (Rate(amount, window_from_seconds(seconds)),)

    def _options(self, rule: Rule) -> dict[str, Any]:
        declared = self._context.rule_options
        for keyword in rule.options.keys() - declared.keys():
            raise unknown_name("rule keyword", keyword, [*_RULE_KEYWORDS, *declared])
        return {keyword: declared[keyword](value) for keyword, value in rule.options.items()}
