"""The calls to one failure domain."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import attrs

from paceline import Decision
from paceline.plugin import AsyncStorage, Charge, Log, Receipt

from ._circuit import Circuit
from ._degraded import Degraded

T = TypeVar("T")


@attrs.frozen(eq=False)
class Guard:
    """Calls the storage while the circuit allows, and otherwise decides by failure mode.

    The app's own functions have all run before a storage is called, so nothing caught here is
    the app's.
    """

    _storage: AsyncStorage
    circuit: Circuit
    degraded: Degraded
    _log: Log

    async def adecide(self, charges: Sequence[Charge], spend: bool, patience: int = 0) -> Decision:
        decision = await self._call(self._storage.adecide, charges, spend, patience)
        if decision is None:
            return await self.degraded.adecide(charges, spend, patience)
        return decision

    async def asettle(self, charges: Sequence[Charge], receipts: Sequence[Receipt]) -> Decision:
        decision = await self._call(self._storage.asettle, charges, receipts)
        if decision is None:  # the charges stay as they were made, and there is nothing new to say
            decision = Decision(True, (), (), 0)
            decision.degraded = True
        return decision

    async def aclear(self, key: str) -> bool:
        cleared = await self._call(self._storage.aclear, key)
        await self.degraded.fallback.aclear(key)
        if not cleared:
            self._log.warning("a key was not cleared, as the storage is unavailable")
        return bool(cleared)

    async def _call(self, call: Callable[..., Awaitable[T]], *arguments: Any) -> T | None:
        """Return the storage's answer, or None if there is none to be had."""
        circuit = self.circuit
        leave = circuit.admit()
        if leave is None:
            return None
        try:
            answer = await call(*arguments)
        except Exception as error:
            circuit.failed(leave, error)
            return None
        except BaseException:
            circuit.abandoned(leave)
            raise
        if not circuit.healthy:
            circuit.succeeded(leave, wrote=bool(answer))
        return answer
