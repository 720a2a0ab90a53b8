"""Telling the configured emitters of each decision."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ._config.settings import TelemetrySettings
from ._contracts import Emitter, Storage
from ._decision import Decision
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
    return _Emitting(storage, {n: build(context) for n, build in factories.items()}, context.log)


class _Emitting:
    def __init__(self, storage: Storage, emitters: Mapping[str, Emitter], log: Log) -> None:
        self._storage = storage
        self._emitters = emitters
        self._log = log
        self.can_fail = storage.can_fail
        self.refund, self.arefund = storage.refund, storage.arefund
        self.clear, self.aclear = storage.clear, storage.aclear
        self.close, self.aclose = storage.close, storage.aclose

    def decide(self, charges: Sequence[Charge], spend: bool) -> Decision:
        decision = self._storage.decide(charges, spend)
        return self._emitted(decision) if spend else decision

    async def adecide(self, charges: Sequence[Charge], spend: bool) -> Decision:
        decision = await self._storage.adecide(charges, spend)
        return self._emitted(decision) if spend else decision

    def _emitted(self, decision: Decision) -> Decision:
        for name, emit in self._emitters.items():
            try:
                emit(decision)
            except Exception as error:
                self._log.warning_once(f"the emitter {name} failed", error=repr(error))
        return decision
