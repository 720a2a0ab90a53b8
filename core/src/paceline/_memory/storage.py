"""Allowances kept in this process."""

import time
from collections.abc import Sequence

from .._contracts import Clock
from .._decision import Decision
from .._locks import fork_safe_lock
from .._log import Log
from .._policy import Charge
from .table import Entry, Table

_LOCK = fork_safe_lock()


class MemoryStorage:
    """Exact among the threads of one process. It starts no thread: decisions do the tidying."""

    can_fail = False

    def __init__(self, max_keys: int, log: Log, clock: Clock | None = None) -> None:
        self._table = Table(max_keys, log)
        self._clock = clock or time.time_ns

    def __len__(self) -> int:
        return self._table.size

    def decide(self, charges: Sequence[Charge], spend: bool) -> Decision:
        table = self._table
        allowed = True
        standings = []
        steps = []
        with _LOCK:
            now = self._clock() // 1000
            for key, policy, cost in charges:
                try:
                    entry = table.entries[policy.id][key]
                except KeyError:
                    entry = Entry(key, policy)
                standing, state = policy.meter.step(entry.state, now, cost)
                if standing[0]:
                    allowed = False
                steps.append((entry, policy, standing, state))

            for entry, policy, standing, state in steps:
                if not allowed and not standing[0]:
                    standing, state = policy.meter.step(entry.state, now, 0)
                standings.append(standing)
                if spend:
                    entry.policy, entry.standing, entry.decided_at = policy, standing, now
                    if state is not None:
                        if entry.state is None:
                            table.add(entry)
                        entry.state = state

            if now >= table.sweep_at:
                table.sweep(now)
        return Decision(allowed, charges, standings, now)

    def refund(self, decision: Decision) -> Decision:
        with _LOCK:
            for key, policy, cost in decision.charges:
                if entry := self._table.entries.get(policy.id, {}).get(key):
                    entry.state = policy.meter.refund(entry.state, cost, decision.now)
                    if entry.state is None:
                        self._table.remove(entry)
            return self.decide([(key, policy, 0) for key, policy, _ in decision.charges], True)

    def clear(self, key: str) -> bool:
        with _LOCK:
            for entries in list(self._table.entries.values()):
                if key in entries:
                    self._table.remove(entries[key])
        return True

    def close(self) -> None:
        """There is nothing to release."""

    async def adecide(self, charges: Sequence[Charge], spend: bool) -> Decision:
        return self.decide(charges, spend)

    async def arefund(self, decision: Decision) -> Decision:
        return self.refund(decision)

    async def aclear(self, key: str) -> bool:
        return self.clear(key)

    async def aclose(self) -> None:
        """There is nothing to release."""
