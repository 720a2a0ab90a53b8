"""What a plugin's storage, resolver or emitter must be."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

from ._decision import Decision
from ._policy import Charge
from ._request import Request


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


Emitter: TypeAlias = Callable[[Decision], None]
"""Is told of each decision that could spend."""

RuleOption: TypeAlias = Callable[[Any], Any]
"""Checks the value of a further keyword of `Rule`, and returns it as policies will hold it."""

Clock: TypeAlias = Callable[[], int]
"""Nanoseconds since the epoch, as from `time.time_ns`."""
