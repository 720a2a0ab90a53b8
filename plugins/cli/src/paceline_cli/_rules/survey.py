"""Every place in an app that has rules of its own, and what the gate would apply there."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from paceline.adapter import Gate, Route
from paceline.driver import BoundRule
from paceline.inspection import CallerList, Clause, Plan, limiter_names, plan_for
from paceline.plugin import Policy

from .router import MISSING, Router, methods_of

ELSEWHERE = "any other request"
EVERYWHERE = "every request"

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_UNSERVED_PATH = "\0"


class Use(NamedTuple):
    """A rule, or a function that chooses rules, as it applies at one place."""

    clause: Clause
    route: str | None
    """The value of `by="route"` there."""

    @property
    def identity(self) -> object:
        clause = self.clause
        return identity_of(clause.policy) if isinstance(clause, BoundRule) else clause.label


class Place(NamedTuple):
    name: str
    uses: list[Use]
    exempt: bool = False


def identity_of(policy: Policy) -> object:
    """Equal for the same rule, however many times it was bound."""
    return policy.id, policy.rate, policy.meter.capacity


def scope_of(policy: Policy, route: str | None) -> str | None:
    """The route, if the rule keeps an allowance for each."""
    return route if "route" in policy.by.split("+") else None


def places_of(gate: Gate) -> list[Place]:
    """The app's routes; then patterns and operations that add to those; then everything else."""
    routes = gate.routes or ()
    places = {
        route: Place(
            route.name or "*",
            _uses(gate, route, methods_of(route), route.template or _UNSERVED_PATH),
            route.marks.exempt,
        )
        for route in routes
    }
    router = Router(routes)
    further: dict[tuple[str, Route | None], Place] = {}
    for name, methods, path, plan in _declared(gate):
        for route, its_methods in _by_route(router, methods, path).items():
            if route is None:
                # An operation's path lacks its base, so the contract is not asked to find it.
                uses = _uses(gate, Route(name) if plan else None, its_methods, path)
                further[name, route] = Place(name, _distinct([*uses, *_as_uses(plan, name)]))
            elif route is not MISSING:
                uses = _uses(gate, route, its_methods, path)
                if {use.identity for use in uses} - {use.identity for use in places[route].uses}:
                    further[name, route] = Place(f"{name} (within {route.name})", uses)
    named = [*places.values(), *further.values()]
    rest = _uses(gate, MISSING if routes else None, None, _UNSERVED_PATH)
    return [*named, Place(ELSEWHERE if named else EVERYWHERE, rest)]


def every_use(gate: Gate) -> Iterator[tuple[str, Use]]:
    """Each rule that the gate's limiter knows, with its place, which may be empty."""
    for place in places_of(gate):
        yield from ((place.name, use) for use in place.uses)
    for name, _, _, plan in _declared(gate):
        yield from ((name, use) for use in _as_uses(plan, name))
    for name in limiter_names(gate.limiter):
        yield from (("", use) for use in _as_uses(plan_for(gate.limiter, name), None))


def _declared(gate: Gate) -> Iterator[tuple[str, Collection[str] | None, str, Plan]]:
    for pattern in gate.patterns:  # a pattern's path matches the pattern itself
        yield pattern.text, pattern.methods, pattern.path, ()
    for contract in gate.contracts:
        for operation in contract.operations:
            method, _, path = operation.name.partition(" ")
            yield operation.name, [method], path, gate.plan_of(operation)


def _by_route(
    router: Router, methods: Collection[str] | None, path: str
) -> dict[Route | None, list[str]]:
    found = defaultdict(list)
    for method in sorted(methods or _METHODS):
        found[router.find(method, path)].append(method)
    return found


def _uses(gate: Gate, route: Route | None, methods: Collection[str] | None, path: str) -> list[Use]:
    planned = [gate.plan(route, method, path) for method in sorted(methods or _METHODS)]
    return _distinct([use for name, plan in planned for use in _as_uses(plan, name)])


def _as_uses(plan: Plan, route: str | None) -> list[Use]:
    return [Use(clause, route) for clause in plan if not isinstance(clause, CallerList)]


def _distinct(uses: list[Use]) -> list[Use]:
    return list({use.identity: use for use in uses}.values())
