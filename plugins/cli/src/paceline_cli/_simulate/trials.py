"""Trying one rule alone, on its own algorithm, against everything that each key asked."""

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import chain, islice, repeat
from operator import sub

from paceline import ConfigError
from paceline.plugin import Algorithm, Meter, Rate

from .tallies import Spending, Tally

# These refuse nobody who keeps to the amount in every span of one window.
_SATISFIED_BY_SPACING = {"token_bucket", "sliding_window", "fixed_window"}


class Trials:
    def __init__(self, tally: Tally, times: Sequence[int], algorithm: Algorithm) -> None:
        self._policy = policy = tally.policy
        self._demand = tally.demand
        self._time_of = times.__getitem__
        self._algorithm = algorithm
        self._burst = policy.meter.capacity if policy.meter.capacity != policy.rate.amount else None
        self._spacing_tells = policy.algorithm in _SATISFIED_BY_SPACING and not self._burst
        self._dearest = max(spending.cost for spending in tally.demand)
        self._totals: dict[str, int] = {}
        for spending, asked in tally.demand.items():
            for key, numbers in asked.items():
                self._totals[key] = self._totals.get(key, 0) + spending.cost * len(numbers)
        self.keys = sorted(self._totals, key=self._totals.__getitem__, reverse=True)
        """The busiest first."""

    def refused_keys(self, meter: Meter, keys: Iterable[str]) -> Iterator[str]:
        for key in keys:
            if self._totals[key] <= meter.capacity:
                return
            if self._refuses(meter, key):
                yield key

    def amount_for(self, share: Fraction, at_least: int = 1) -> int | None:
        """The smallest amount that never refuses this share of the keys; None if none will do."""
        spare = int(len(self.keys) * (1 - share))
        doubtful, too_low, enough = self.keys, at_least - 1, None
        # A key stays in doubt only while the amounts that are left could go either way.
        while enough is None or enough - too_low > 1:
            amount = max(1, too_low * 2) if enough is None else (too_low + enough) // 2
            rate = Rate(amount, self._policy.rate.window)
            try:
                meter = self._algorithm(rate, self._burst, self._policy.options)
            except ConfigError:  # beyond what the algorithm holds
                return None
            untried = iter(doubtful)
            refused = list(islice(self.refused_keys(meter, untried), spare + 1))
            if len(refused) <= spare:
                settled = set(refused)
                doubtful = [key for key in doubtful if key not in settled]
                spare, enough = spare - len(refused), amount
            elif self._burst and amount > self._burst * rate.window:
                return None  # the bucket already refills in a microsecond
            else:
                doubtful, too_low = [*refused, *untried], amount
        return enough

    def _refuses(self, meter: Meter, key: str) -> bool:
        lanes = {spending: asked[key] for spending, asked in self._demand.items() if key in asked}
        numbers = sorted(chain.from_iterable(lanes.values()))
        times = list(map(self._time_of, numbers))
        if self._spacing_tells:  # far quicker than stepping
            gaps = map(sub, times[meter.capacity // self._dearest :], times)
            if min(gaps, default=math.inf) >= self._policy.rate.window:
                return False
        step, state = meter.step, None
        for now, (cost, stays, _) in zip(times, _spendings(lanes, numbers), strict=False):
            standing, after = step(state, now, cost)
            if standing[0]:
                return True
            if stays and after is not None:
                state = after
        return False


def _spendings(lanes: dict[Spending, list[int]], numbers: list[int]) -> Iterable[Spending]:
    if len(lanes) == 1:
        return repeat(next(iter(lanes)))
    spending_of = {number: spending for spending, some in lanes.items() for number in some}
    return map(spending_of.__getitem__, numbers)
