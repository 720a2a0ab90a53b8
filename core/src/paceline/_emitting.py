"""Telling the configured emitters of each decision."""

from collections.abc import Sequence
from time import perf_counter
from typing import TYPE_CHECKING

from ._config.settings import TelemetrySettings
from ._contracts import Storage
from ._decision import Decision
from ._events import Decided
from ._log import Log
from ._policy import Charge

if TYPE_CHECKING:
    from ._context import Context


def with_emitters(storage: Storage, context: "Context") -> Storage:
    """Wrap the storage only if there is someone to tell, so that silence costs nothing."""
    settings = context.config[TelemetrySettings]
    with context.config.blaming("telemetry.emitters"):
        factories = {name: context.emitters.named(name) for name in settings.emitters}
    if not (settings.enabled and factories):
        return storage
    context.log.emitters = {name: build(context) for name, build in factories.items()}
    return _Emitting(storage, context.log)


class _Emitting:
    def __init__(self, storage: Storage, log: Log) -> None:
        self._storage = storage
        self._emit = log.emit
        self.can_fail = storage.can_fail
        self.settle, self.asettle = storage.settle, storage.asettle
        self.clear, self.aclear = storage.clear, storage.aclear
        self.close, self.aclose = storage.close, storage.aclose

    def decide(self, charges: Sequence[Charge], spend: bool, patience: int = 0) -> Decision:
        start = perf_counter()
        decision = self._storage.decide(charges, spend, patience)
        if spend:
            self._emit(Decided(decision, perf_counter() - start))
        return decision

    async def adecide(self, charges: Sequence[Charge], spend: bool, patience: int = 0) -> Decision:
        start = perf_counter()
        decision = await self._storage.adecide(charges, spend, patience)
        if spend:
            self._emit(Decided(decision, perf_counter() - start))
        return decision
