"""What the limiter makes of each caller in a log, worked out once for each."""

from collections.abc import Callable
from typing import Generic, TypeVar

from paceline import Request
from paceline.driver import BoundRule
from paceline.inspection import CallerList, IpSettings, Plan
from paceline.plugin import Context

from .fields import Who

K = TypeVar("K")
V = TypeVar("V")


class Memo(dict[K, V], Generic[K, V]):
    """A cache whose hits cost no more than a dict's."""

    def __init__(self, work_out: Callable[[K], V]) -> None:
        self._work_out = work_out

    def __missing__(self, key: K) -> V:
        value = self[key] = self._work_out(key)
        return value


class Callers:
    def __init__(self, context: Context, plan: Plan) -> None:
        self._header = context.config[IpSettings].header
        self._address_of = context.key_resolvers["ip"]
        self._lists = [clause for clause in plan if isinstance(clause, CallerList)]
        self._keys: dict[tuple[str, str | None], Memo[Who, str]] = {}
        self.addresses = Memo[Who, str](lambda who: self._address_of(self._request(who)) or "")
        self.listed = Memo(self._listed) if self._lists else None
        """True for a caller whom the lists allow, and False for one whom they deny."""

    def keys(self, rule: BoundRule, route: str | None) -> Memo[Who, str]:
        parts = rule.policy.by.split("+")
        if route is not None and parts != ["route"]:  # the policy holds it, not the key
            parts, route = [part for part in parts if part != "route"], None
        return self._keys.setdefault(
            ("+".join(parts), route), Memo(lambda who: rule.key_of(self._request(who, route)))
        )

    def name(self, who: Who, by: str) -> str:
        """A caller as a rule tells callers apart. Addresses are hashed if the limiter's are."""
        parts, user = by.split("+"), who[1]
        if not (user and "user" in parts):
            return self.addresses[who]
        return f"user {user} at {self.addresses[who]}" if "ip" in parts else f"user {user}"

    def _request(self, who: Who, route: str | None = None) -> Request:
        peer, user, forwarded = who
        headers = [(self._header, forwarded)] if forwarded else ()
        return Request(
            peer=None if peer == "unix:" else peer, user=user, headers=headers, route=route
        )

    def _listed(self, who: Who) -> bool | None:
        request = self._request(who)
        verdicts = [each.allows for each in self._lists if each.holds(request)]
        return all(verdicts) if verdicts else None
