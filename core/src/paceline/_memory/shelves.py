"""A priority queue for few distinct priorities, with removal in constant time."""

from collections import OrderedDict
from heapq import heappop, heappush
from typing import Generic, TypeVar

T = TypeVar("T")


class Shelves(Generic[T]):
    """Items on numbered shelves, each shelf in order of arrival."""

    def __init__(self) -> None:
        self._shelves: dict[int, OrderedDict[T, None]] = {}
        self._numbers: list[int] = []

    def add(self, item: T, number: int) -> None:
        shelf = self._shelves.get(number)
        if shelf is None:
            shelf = self._shelves[number] = OrderedDict()
            heappush(self._numbers, number)
        shelf[item] = None

    def remove(self, item: T, number: int) -> None:
        del self._shelves[number][item]

    def first(self) -> T | None:
        """Return the oldest item of the lowest shelf that has any."""
        while self._numbers:
            for item in self._shelves[self._numbers[0]]:
                return item
            del self._shelves[heappop(self._numbers)]
        return None
