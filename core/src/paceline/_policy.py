"""What passes between the core, algorithms and storages. Times are whole microseconds."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, Protocol, TypeAlias

import attrs

from ._rate import Rate

NEVER: Final = 2**53
"""The wait of a cost that cannot fit: longer than any real wait, and exact in Lua."""

Standing: TypeAlias = Sequence[int]
"""`(wait, remaining, reset)`: the time until the cost fits (0 if it does), the units left, and
the time until the allowance is whole."""


class Meter(Protocol):
    """An algorithm bound to one rule's numbers. A state is None until something is spent."""

    @property
    def capacity(self) -> int:
        """The most that can be spent at once."""

    @property
    def lua_arguments(self) -> Sequence[int | str]:
        """What the Lua twin needs to know of the rule."""

    def step(self, state: Any, now: int, cost: int) -> tuple[Standing, Any]:
        """Try to spend `cost`. Return the standing and the next state, or None for no change.

        The given state stays valid, since another rule may yet refuse the request. A cost of 0
        always fits. A storage may forget a state once its `reset` has passed.
        """

    def refund(self, state: Any, cost: int, charged_at: int) -> Any:
        """Return the state without a charge made at `charged_at`. The old state is used up."""


class Algorithm(Protocol):
    """A way of counting, in Python and again in Lua for Redis."""

    @property
    def lua(self) -> str:
        """The source of the Lua twin."""

    @property
    def keeps_log(self) -> bool:
        """Whether the Lua twin needs a Redis key of its own."""

    def __call__(self, rate: Rate, burst: int | None, options: Mapping[str, Any]) -> Meter:
        """Bind the algorithm to a rule, or raise `ConfigError`."""


@attrs.frozen(eq=False, kw_only=True)
class Policy:
    """One rate of a rule, with nothing left to look up."""

    id: str
    """A digest of the rule's identity. State is stored under a caller's key and this."""
    name: str | None
    rate: Rate
    by: str
    algorithm: str
    meter: Meter
    options: Mapping[str, Any]


Charge: TypeAlias = tuple[str, Policy, int]
"""`(key, policy, cost)`. A plain tuple, because every request builds one for each rule."""
