"""A long array of a state, kept in pages so that a decision reads and writes only a few."""

import sqlite3
import struct
from collections.abc import Iterable, MutableSequence
from typing import Any, NamedTuple

_PER_PAGE = 100
_PAGE = struct.Struct(f"<{_PER_PAGE}q")
_WHERE = "key = ? AND policy = ? AND field = ?"


class Place(NamedTuple):
    key: bytes
    policy: str
    field: int


class PagedArray(MutableSequence[int]):
    """The items from `start` to `stop` of an endless array. A slice is a view of the same one."""

    def __init__(self, connection: sqlite3.Connection, place: Place, start: int, stop: int) -> None:
        self.place, self.start, self.stop = place, start, stop
        self._connection = connection
        self._stored = start, stop
        self._pages: dict[int, list[int]] = {}
        self._changed: set[int] = set()

    @classmethod
    def holding(
        cls, items: Iterable[int], connection: sqlite3.Connection, place: Place
    ) -> "PagedArray":
        drop_pages(connection, place)
        array = cls(connection, place, 0, 0)
        array.extend(items)
        return array

    def save(self) -> None:
        if (first := self.start // _PER_PAGE) > self._stored[0] // _PER_PAGE:
            self._connection.execute(
                f"DELETE FROM pages WHERE {_WHERE} AND number < ?", (*self.place, first)
            )
        for number in self._changed:
            row = (*self.place, number, _PAGE.pack(*self._pages[number]))
            self._connection.execute("REPLACE INTO pages VALUES (?, ?, ?, ?, ?)", row)

    def __len__(self) -> int:
        return self.stop - self.start

    def __getitem__(self, index: Any) -> Any:
        found = range(self.start, self.stop)[index]
        if isinstance(found, int):
            return self._page(found // _PER_PAGE)[found % _PER_PAGE]
        view = object.__new__(PagedArray)
        vars(view).update(vars(self), start=found.start, stop=max(found.start, found.stop))
        return view

    def __setitem__(self, index: Any, value: Any) -> None:
        number, offset = divmod(range(self.start, self.stop)[index], _PER_PAGE)
        self._page(number)[offset] = value
        self._changed.add(number)

    def __delitem__(self, index: Any) -> None:
        gone = range(len(self))[index]
        if isinstance(gone, int):
            gone = range(gone, gone + 1)
        for later in range(gone.stop, len(self)):
            self[later - len(gone)] = self[later]
        self.stop -= len(gone)

    def insert(self, index: int, value: int) -> None:
        self.stop += 1
        for later in range(len(self) - 1, index, -1):
            self[later] = self[later - 1]
        self[index] = value

    def _page(self, number: int) -> list[int]:
        if number not in self._pages:
            query = f"SELECT data FROM pages WHERE {_WHERE} AND number = ?"
            row = self._connection.execute(query, (*self.place, number)).fetchone()
            self._pages[number] = list(_PAGE.unpack(row[0])) if row else [0] * _PER_PAGE
        return self._pages[number]


def drop_pages(connection: sqlite3.Connection, place: Place) -> None:
    connection.execute(f"DELETE FROM pages WHERE {_WHERE}", place)
