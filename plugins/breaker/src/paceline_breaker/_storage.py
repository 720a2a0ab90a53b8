"""A storage that hides another's failures."""

import time
from collections.abc import Hashable, Sequence

from paceline import Decision
from paceline.plugin import (
    Blocking,
    Charge,
    Context,
    Receipt,
    Sharded,
    Storage,
    decide_in_parts,
    settle_in_parts,
    without_loop,
)

from ._circuit import Circuit, Pass
from ._degraded import Degraded
from ._guard import Guard
from ._settings import Resilience


class BreakerStorage:
    """Keeps a circuit for each failure domain, and sends each charge to its domain's guard."""

    can_fail = False

    def __init__(
        self, storage: Storage, fallback: Storage, settings: Resilience, context: Context, name: str
    ) -> None:
        self._storage = storage
        self._fallback = fallback
        self._settings = settings
        self._context = context
        self._domain = storage.domain if isinstance(storage, Sharded) else lambda key: name
        self._guards: dict[Hashable, tuple[Guard, Guard]] = {}
        self._only = None if isinstance(storage, Sharded) else self._guard("").circuit

    # While the only circuit is healthy, these two go straight to the storage.

    def decide(self, charges: Sequence[Charge], spend: bool, patience: int = 0) -> Decision:
        circuit = self._only
        if circuit is None or not circuit.healthy:
            return without_loop(decide_in_parts(self._guard, charges, spend, patience))
        try:
            return self._storage.decide(charges, spend, patience)
        except Exception as error:
            circuit.failed(Pass.ORDINARY, error)
        return without_loop(self._guard("").degraded.adecide(charges, spend, patience))

    async def adecide(self, charges: Sequence[Charge], spend: bool, patience: int = 0) -> Decision:
        circuit = self._only
        if circuit is None or not circuit.healthy:
            return await decide_in_parts(self._aguard, charges, spend, patience)
        try:
            return await self._storage.adecide(charges, spend, patience)
        except Exception as error:
            circuit.failed(Pass.ORDINARY, error)
        return await self._aguard("").degraded.adecide(charges, spend, patience)

    def settle(self, charges: Sequence[Charge], receipts: Sequence[Receipt]) -> Decision:
        return without_loop(_settle([self._guard(c[0]) for c in charges], charges, receipts))

    async def asettle(self, charges: Sequence[Charge], receipts: Sequence[Receipt]) -> Decision:
        return await _settle([self._aguard(c[0]) for c in charges], charges, receipts)

    def clear(self, key: str) -> bool:
        return without_loop(self._guard(key).aclear(key))

    async def aclear(self, key: str) -> bool:
        return await self._aguard(key).aclear(key)

    def close(self) -> None:
        self._storage.close()
        self._fallback.close()

    async def aclose(self) -> None:
        await self._storage.aclose()
        await self._fallback.aclose()

    def _guard(self, key: str) -> Guard:
        return self._both_guards(key)[0]

    def _aguard(self, key: str) -> Guard:
        return self._both_guards(key)[1]

    def _both_guards(self, key: str) -> tuple[Guard, Guard]:
        domain = self._domain(key)
        return self._guards.get(domain) or self._guards.setdefault(domain, self._build(domain))

    def _build(self, domain: Hashable) -> tuple[Guard, Guard]:
        settings, log, clock = self._settings, self._context.log, self._context.clock
        circuit = Circuit(str(domain), settings, clock or time.monotonic_ns, log)
        blocking = Degraded(settings, Blocking(self._fallback), circuit, clock)
        return (
            Guard(Blocking(self._storage), circuit, blocking, log),
            Guard(self._storage, circuit, Degraded(settings, self._fallback, circuit, clock), log),
        )


async def _settle(
    guards: Sequence[Guard], charges: Sequence[Charge], receipts: Sequence[Receipt]
) -> Decision:
    """A charge is settled where it was made."""
    pairs = zip(guards, receipts, strict=True)
    parts = [guard.degraded if receipt.degraded else guard for guard, receipt in pairs]
    return await settle_in_parts(parts, charges, receipts)
