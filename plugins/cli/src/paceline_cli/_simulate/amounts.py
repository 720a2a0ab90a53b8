"""The smallest amount with which a rule would refuse no more than a share of its callers."""

import heapq
from collections.abc import Iterable, Mapping
from fractions import Fraction
from itertools import repeat
from operator import sub

from paceline import ConfigError
from paceline.plugin import Algorithm, Meter, Rate

from .tallies import Spending, Tally

# These refuse nobody who keeps to the amount in every span of one window.
_SATISFIED_BY_SPACING = {"token_bucket", "sliding_window", "fixed_window"}


class Amounts:
    """Tries amounts on the rule's own algorithm, with every request that each caller made."""

    def __init__(self, tally: Tally, algorithm: Algorithm) -> None:
        self._policy = policy = tally.policy
        self._algorithm = algorithm
        self._burst = policy.meter.capacity if policy.meter.capacity != policy.rate.amount else None
        self._demand = tally.demand
        self._totals: dict[str, int] = {}
        for spending, times_by_key in tally.demand.items():
            for key, times in times_by_key.items():
                self._totals[key] = self._totals.get(key, 0) + spending.cost * len(times)
        self._spacing_tells = (
            policy.algorithm in _SATISFIED_BY_SPACING and not self._burst and len(tally.demand) == 1
        )

    @property
    def callers(self) -> int:
        return len(self._totals)

    def for_share(self, share: Fraction) -> int | None:
        """Return None if no amount will do, as where the burst is too small."""
        spare = int(self.callers * (1 - share))
        doubtful, too_low, enough = set(self._totals), 0, None
        # A caller stays in doubt only while the amounts that are left could go either way.
        while enough is None or enough - too_low > 1:
            amount = max(1, too_low * 2) if enough is None else (too_low + enough) // 2
            try:
                meter = self._meter(amount)
            except ConfigError:  # beyond what the algorithm holds
                return None
            totals, capacity = self._totals, meter.capacity
            refused = {
                key for key in doubtful if totals[key] > capacity and self._refuses(meter, key)
            }
            if len(refused) <= spare:
                doubtful, spare, enough = doubtful - refused, spare - len(refused), amount
            elif self._burst and amount > self._burst * self._policy.rate.window:
                return None  # the bucket already refills in a microsecond
            else:
                doubtful, too_low = refused, amount
        return enough

    def _meter(self, amount: int) -> Meter:
        policy = self._policy
        return self._algorithm(Rate(amount, policy.rate.window), self._burst, policy.options)

    def _refuses(self, meter: Meter, key: str) -> bool:
        lanes = {spending: each[key] for spending, each in self._demand.items() if key in each}
        if self._spacing_tells and self._is_spaced(lanes, meter.capacity):
            return False
        step, state = meter.step, None
        for now, (cost, stays) in _in_order(lanes):
            standing, after = step(state, now, cost)
            if standing[0]:
                return True
            if stays and after is not None:
                state = after
        return False

    def _is_spaced(self, lanes: Mapping[Spending, list[int]], amount: int) -> bool:
        """Whether no window holds more than the amount. It is far quicker than stepping."""
        ((spending, times),) = lanes.items()
        gaps = map(sub, times[amount // spending.cost :], times)
        return not any(map(self._policy.rate.window.__gt__, gaps))


def _in_order(lanes: Mapping[Spending, list[int]]) -> Iterable[tuple[int, Spending]]:
    each = [zip(times, repeat(spending)) for spending, times in lanes.items()]
    return each[0] if len(each) == 1 else heapq.merge(*each)
