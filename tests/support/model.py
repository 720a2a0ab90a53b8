"""The algorithms as their definitions state them, with no thought for speed.

A model is given the time at each call, and keeps its whole history.
"""

import math
from bisect import bisect_left
from fractions import Fraction


class Model:
    def __init__(self, amount, window, burst=None):
        self.capacity = burst or amount
        self.amount, self.window = amount, window
        self.history = []  # (time, cost)

    def remaining(self, now):
        return math.floor(self.capacity - self.used(now))

    def wait(self, now, cost):
        if cost > self.capacity:
            return math.inf
        later = range(4 * self.window)
        return bisect_left(later, True, key=lambda wait: self.remaining(now + wait) >= cost)


class BucketModel(Model):
    def used(self, now):
        debt, then = 0, 0
        for time, cost in [*self.history, (now, 0)]:
            debt = max(0, debt - (time - then) * self.amount) + cost * self.window
            then = time
        return Fraction(debt, self.window)


class WindowModel(Model):
    def used(self, now):
        return sum(cost for time, cost in self.history if time > now - self.window)


class FixedModel(Model):
    def used(self, now):
        return sum(cost for time, cost in self.history if time // self.window == now // self.window)


class CounterModel(FixedModel):
    def used(self, now):
        overlap = Fraction(self.window - now % self.window, self.window)
        return super().used(now) + super().used(now - self.window) * overlap


MODELS = {
    "token_bucket": BucketModel,
    "sliding_window": WindowModel,
    "fixed_window": FixedModel,
    "sliding_counter": CounterModel,
}


class Stack:
    """Rules that are decided together, some of them shadows, some with a lockout."""

    def __init__(self):
        self.models, self.shadows, self.lockouts, self.locked_until = [], set(), {}, {}

    def add(self, model, shadow, lockout):
        self.models.append(model)
        self.lockouts[model], self.locked_until[model] = lockout, 0
        if shadow:
            self.shadows.add(model)

    def attempt(self, now, cost):
        """Return each rule's wait, and spend if no real rule has one."""
        waits = {model: self._wait(model, now, cost) for model in self.models}
        if not any(wait for model, wait in waits.items() if model not in self.shadows):
            for model, wait in waits.items():
                if not wait:
                    model.history.append((now, cost))
        return list(waits.values())

    def standing(self, model, now):
        """What remains, and the time until all does."""
        locked_for = max(0, self.locked_until[model] - now)
        remaining = 0 if locked_for else model.remaining(now)
        return remaining, max(locked_for, model.wait(now, model.capacity))

    def _wait(self, model, now, cost):
        wait, locked_for = model.wait(now, cost), self.locked_until[model] - now
        if cost and locked_for > 0:
            return max(wait, locked_for)
        if self.lockouts[model] and 0 < wait < math.inf:
            wait = max(wait, self.lockouts[model])
            self.locked_until[model] = now + wait
        return wait
