"""What a plugin's storage, resolver, driver, header style or emitter must be."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

from ._decision import Decision
from ._policy import Charge
from ._request import Request
from ._rule import Rule
from ._window import Window


@runtime_checkable
class Storage(Protocol):
    """Where allowances are kept. It raises `StorageError` when it cannot answer.

    The methods that start with `a` are the same for asyncio, and must not block the loop.
    """

    @property
    def can_fail(self) -> bool:
        """False where no outage is possible, so that wrappers can stay out of the way."""

    def decide(self, charges: Sequence[Charge], spend: bool) -> Decision:
        """Make all of the charges or none, atomically. Without `spend`, only say what would be.

        There is at least one charge, and no two share both key and policy id. On a refusal,
        each standing is that of an allowance from which nothing was taken.
        """

    def refund(self, decision: Decision) -> Decision:
        """Take back an allowed decision's charges, and return the standings that result."""

    def clear(self, key: str) -> bool:
        """Forget a key under every policy. Only a wrapper that hides a failure returns False."""

    def close(self) -> None:
        """Release connections and files. Later calls open them again."""

    async def adecide(self, charges: Sequence[Charge], spend: bool) -> Decision: ...

    async def arefund(self, decision: Decision) -> Decision: ...

    async def aclear(self, key: str) -> bool: ...

    async def aclose(self) -> None: ...


class KeyResolver(Protocol):
    """Says who a request is from. None falls back to the caller's address."""

    def __call__(self, request: Request, /) -> str | None: ...


class NamedKeyResolver(Protocol):
    """A resolver that is written with an argument, as in `header:X-API-Key`."""

    def __call__(self, request: Request, /, name: str) -> str | None: ...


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

Emitter: TypeAlias = Callable[[Decision], None]
"""Is told of each decision that could spend."""

RuleOption: TypeAlias = Callable[[Any], Any]
"""Checks the value of a further keyword of `Rule`, and returns it as policies will hold it."""

Clock: TypeAlias = Callable[[], int]
"""Nanoseconds since the epoch, as from `time.time_ns`."""
