"""The algorithms as their definitions state them, with no thought for speed."""

import math
from fractions import Fraction


class BucketModel:
    def __init__(self, amount, window, burst=None):
        self.capacity = burst or amount
        self.rate = Fraction(amount, window)
        self.tokens = Fraction(self.capacity)

    def advance(self, elapsed):
        self.tokens = min(self.capacity, self.tokens + elapsed * self.rate)

    def wait(self, cost):
        if cost > self.capacity:
            return math.inf
        return max(0, math.ceil((cost - self.tokens) / self.rate))

    def spend(self, cost):
        self.tokens -= cost

    def remaining(self):
        return math.floor(self.tokens)


class WindowModel:
    def __init__(self, amount, window):
        self.capacity = amount
        self.window = window
        self.log = []  # (time left in the window, units)

    def advance(self, elapsed):
        self.log = [(left - elapsed, units) for left, units in self.log if left > elapsed]

    def wait(self, cost):
        moments = [0, *(left for left, _ in self.log)]
        fitting = (
            moment
            for moment in moments
            if sum(units for left, units in self.log if left > moment) + cost <= self.capacity
        )
        return min(fitting, default=math.inf)

    def spend(self, cost):
        self.log.append((self.window, cost))

    def remaining(self):
        return self.capacity - sum(units for _, units in self.log)
