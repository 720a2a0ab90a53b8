"""A storage that hides another's failures."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from paceline import Decision
from paceline.plugin import Charge, Log, Storage

from ._circuit import Circuit, Pass
from ._degraded import Degraded

T = TypeVar("T")

_ORDINARY = Pass.ORDINARY  # looking up a member of an enum is slow


class BreakerStorage:
    """Calls the storage while the circuit allows, and otherwise decides by failure mode.

    The app's own functions have all run before a storage is called, so nothing caught here is
    the app's.
    """

    can_fail = False

    def __init__(self, storage: Storage, circuit: Circuit, degraded: Degraded, log: Log) -> None:
        self._storage = storage
        self._circuit = circuit
        self._degraded = degraded
        self._log = log
        self.close, self.aclose = storage.close, storage.aclose

    def decide(self, charges: Sequence[Charge], spend: bool) -> Decision:
        decision = self._guarded(self._storage.decide, charges, spend)
        return self._without_storage(charges, spend) if decision is None else decision

    async def adecide(self, charges: Sequence[Charge], spend: bool) -> Decision:
        decision = await self._aguarded(self._storage.adecide, charges, spend)
        return self._without_storage(charges, spend) if decision is None else decision

    def refund(self, decision: Decision) -> Decision:
        if decision.degraded:
            return self._degraded.refund(decision)
        return self._guarded(self._storage.refund, decision) or decision

    async def arefund(self, decision: Decision) -> Decision:
        if decision.degraded:
            return self._degraded.refund(decision)
        return await self._aguarded(self._storage.arefund, decision) or decision

    def clear(self, key: str) -> bool:
        return self._after_clear(key, self._guarded(self._storage.clear, key))

    async def aclear(self, key: str) -> bool:
        return self._after_clear(key, await self._aguarded(self._storage.aclear, key))

    def _guarded(self, call: Callable[..., T], *arguments: Any) -> T | None:
        """Return the storage's answer, or None if there is none to be had."""
        circuit = self._circuit
        leave = _ORDINARY if circuit.healthy else circuit.admit()
        if leave is None:
            return None
        try:
            answer = call(*arguments)
        except BaseException as error:
            self._on_error(leave, error)
            return None
        if not circuit.healthy:
            circuit.succeeded(leave, wrote=bool(answer))
        return answer

    async def _aguarded(self, call: Callable[..., Awaitable[T]], *arguments: Any) -> T | None:
        circuit = self._circuit
        leave = _ORDINARY if circuit.healthy else circuit.admit()
        if leave is None:
            return None
        try:
            answer = await call(*arguments)
        except BaseException as error:
            self._on_error(leave, error)
            return None
        if not circuit.healthy:
            circuit.succeeded(leave, wrote=bool(answer))
        return answer

    def _on_error(self, leave: Pass, error: BaseException) -> None:
        if not isinstance(error, Exception):
            self._circuit.abandoned(leave)
            raise error
        self._circuit.failed(leave, error)

    def _without_storage(self, charges: Sequence[Charge], spend: bool) -> Decision:
        return self._degraded.decide(charges, spend, self._circuit.microseconds_to_probe())

    def _after_clear(self, key: str, cleared: bool | None) -> bool:
        self._degraded.fallback.clear(key)
        if not cleared:
            self._log.warning("a key was not cleared, as the storage is unavailable")
        return bool(cleared)
