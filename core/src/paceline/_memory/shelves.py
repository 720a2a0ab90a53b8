"""A priority queue for few distinct priorities, with removal in constant time.

It is made of linked lists, since a hash table stops everything while it grows.
"""

from heapq import heappop, heappush
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Place:
    """An item's link in the ring of its shelf."""

    __slots__ = ("after", "before", "item", "number")

    def __init__(self, item: Any, number: int) -> None:
        self.item, self.number = item, number
        self.before = self.after = self

    def leave(self) -> None:
        self.before.after, self.after.before = self.after, self.before
        self.item = None  # so that the item is freed at once


class Shelves(Generic[T]):
    """Items on numbered shelves, each shelf in order of arrival."""

    def __init__(self) -> None:
        self._ends: dict[int, Place] = {}
        self._numbers: list[int] = []
        self._turn = 0

    def add(self, item: T, number: int) -> Place:
        end = self._ends.get(number)
        if end is None:
            end = self._ends[number] = Place(None, number)
            heappush(self._numbers, number)
        place = Place(item, end.number)
        place.before, place.after = end.before, end
        end.before.after = place
        end.before = place
        return place

    def in_turn(self) -> T | None:
        """Return the oldest item of each shelf in turn, or None for an empty one."""
        self._turn = (self._turn + 1) % len(self._numbers)
        item: T | None = self._ends[self._numbers[self._turn]].after.item
        return item

    def first(self) -> T | None:
        """Return the oldest item of the lowest shelf that has any."""
        while self._numbers:
            item: T | None = self._ends[self._numbers[0]].after.item
            if item is not None:
                return item
            del self._ends[heappop(self._numbers)]
        return None
