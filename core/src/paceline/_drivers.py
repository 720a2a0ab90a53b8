"""What a plugin's driver or header style must be."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from ._decision import Decision
from ._rule import Rule
from ._window import Window


class Driver(Protocol):
    """One convention by which an API publishes its limits."""

    def declared(self, scopes: Sequence[Mapping[str, Any]]) -> list[Rule]:
        """Return an OpenAPI operation's thresholds, given it, its path item and the root."""

    def read(self, headers: Mapping[str, str]) -> list[Window]:
        """Return the windows that a live response reports."""

    def write(self, windows: Sequence[Window]) -> list[tuple[str, str]]:
        """Return the headers that report these windows."""


DriverFactory: TypeAlias = Callable[[Mapping[str, Any]], Driver]
"""Builds a driver from a mapping, which says what the API calls each field."""

HeaderStyle: TypeAlias = Callable[[Decision], list[tuple[str, str]]]
"""Writes a decision, to which at least one rule applied, as response headers."""
