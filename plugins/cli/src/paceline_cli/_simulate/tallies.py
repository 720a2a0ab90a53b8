"""What each rule met in a replay."""

from collections import Counter, defaultdict
from typing import NamedTuple, TypeAlias

import attrs

from paceline.driver import BoundRule
from paceline.inspection import Clause
from paceline.plugin import Policy

from .fields import Who

_LOGGED = {"ip", "user", "route", "global"}


class Spending(NamedTuple):
    cost: int
    stays: bool
    """False where `count_if` hands it back."""


Times: TypeAlias = defaultdict[str, list[int]]
"""When each key asked, whether it was admitted or not."""


@attrs.define(eq=False)
class Tally:
    policy: Policy
    route: str | None
    demand: dict[Spending, Times] = attrs.field(factory=lambda: defaultdict(_no_times))
    refused: Counter[Who] = attrs.field(factory=Counter)

    @property
    def is_shared(self) -> bool:
        return not {"ip", "user"} & set(self.policy.by.split("+"))


def beyond_a_log(clause: Clause) -> str | None:
    """Say why a log cannot exercise a rule, if it cannot."""
    if not isinstance(clause, BoundRule):
        return "a function chooses its rules from the request"
    if clause.has_functions:
        return "its by, cost or when is a function of the request"
    if clause.policy.leased:
        return "a log does not say which requests overlapped"
    if unlogged := set(clause.policy.by.split("+")) - _LOGGED:
        return f"a log does not hold {', '.join(sorted(unlogged))}"
    return None


def _no_times() -> Times:
    return defaultdict(list)
