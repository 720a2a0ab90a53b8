"""Finding the templates that might match a path, however many templates there are."""

import re
from typing import Generic, TypeVar

T = TypeVar("T")

# A parameter with no converter, or with one known to stay within its segment.
_WITHIN_SEGMENT = re.compile(r"\{\w+(?::(?:str|int|float|uuid))?\}")


class _Node:
    __slots__ = ("any_segment", "ending", "literals", "open_ended")

    def __init__(self) -> None:
        self.literals: dict[str, _Node] = {}
        self.any_segment: _Node | None = None
        self.ending: list[int] = []
        self.open_ended: list[int] = []


class PathIndex(Generic[T]):
    """A trie of templates such as `/users/{id}` and `/files/*`.

    It only narrows the search: it may offer a template that does not match, but never misses one.
    """

    def __init__(self) -> None:
        self._root = _Node()
        self._values: list[T] = []

    def add(self, template: str, value: T) -> None:
        position = len(self._values)
        self._values.append(value)
        node = self._root
        for segment in template.removesuffix("\n").split("/"):
            literal = _WITHIN_SEGMENT.sub("", segment)
            if "*" in literal or "{" in literal:
                node.open_ended.append(position)
                return
            if literal == segment:
                node = node.literals.setdefault(segment, _Node())
            else:
                node.any_segment = node = node.any_segment or _Node()
        node.ending.append(position)

    def candidates(self, path: str) -> list[T]:
        """Return the values whose templates might match, in the order that they were added."""
        positions: list[int] = []
        nodes = [self._root]
        # A router whose patterns end in `$` lets a final newline through.
        for segment in path.removesuffix("\n").split("/"):
            children = []
            for node in nodes:
                positions += node.open_ended
                if segment in node.literals:
                    children.append(node.literals[segment])
                if node.any_segment:
                    children.append(node.any_segment)
            nodes = children
            if not nodes:
                break
        for node in nodes:
            positions += node.ending
        positions.sort()
        return [self._values[position] for position in positions]
