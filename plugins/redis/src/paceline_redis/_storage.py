"""Allowances kept in Redis, on Redis's clock."""

from collections.abc import Sequence

from paceline import Decision, StorageError
from paceline.plugin import Charge, Context, StorageSettings

from ._endpoint import Endpoint
from ._layout import Layout
from ._loops import Loops
from ._pool import Pool
from ._script import FAILED, Answer, Script, source_for


class RedisStorage:
    """Every operation is one run of one script."""

    can_fail = True

    def __init__(self, target: object, context: Context) -> None:
        endpoint = Endpoint(target, context.config)
        script = Script(source_for(context.algorithms))
        self._layout = Layout(context.config[StorageSettings].prefix, context.algorithms)
        self._pool = Pool(endpoint, script)
        self._loops = Loops(endpoint, script)

    def decide(self, charges: Sequence[Charge], spend: bool) -> Decision:
        call = self._layout.charging(b"spend" if spend else b"look", charges)
        return _decision(charges, self._pool.run(call))

    def refund(self, decision: Decision) -> Decision:
        call = self._layout.charging(b"refund", decision.charges, decision.now)
        return _decision(decision.charges, self._pool.run(call))

    def clear(self, key: str) -> bool:
        return _decision((), self._pool.run(self._layout.clearing(key))).allowed

    def close(self) -> None:
        self._pool.close()

    async def adecide(self, charges: Sequence[Charge], spend: bool) -> Decision:
        call = self._layout.charging(b"spend" if spend else b"look", charges)
        batcher = self._loops.current() or await self._loops.enter()
        return _decision(charges, await batcher.submit(call))

    async def arefund(self, decision: Decision) -> Decision:
        call = self._layout.charging(b"refund", decision.charges, decision.now)
        batcher = self._loops.current() or await self._loops.enter()
        return _decision(decision.charges, await batcher.submit(call))

    async def aclear(self, key: str) -> bool:
        batcher = self._loops.current() or await self._loops.enter()
        return _decision((), await batcher.submit(self._layout.clearing(key))).allowed

    async def aclose(self) -> None:
        self.close()
        if batcher := self._loops.current():
            await batcher.close()


def _decision(charges: Sequence[Charge], answer: Answer) -> Decision:
    now, outcome, detail = answer
    if outcome == FAILED:
        raise StorageError(detail.decode(errors="replace"))
    return Decision(outcome == 1, charges, detail, now)
