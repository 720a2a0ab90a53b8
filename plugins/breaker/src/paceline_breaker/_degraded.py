"""Decisions made without the real storage."""

import time
from collections.abc import Sequence

from paceline import Decision
from paceline.plugin import NEVER, SECOND, Charge, Clock, Standing, Storage

from ._settings import Mode, Resilience


class Degraded:
    """Decides each rule by its failure mode. The fallback is in memory, so nothing here waits."""

    def __init__(self, settings: Resilience, fallback: Storage, clock: Clock | None) -> None:
        self.fallback = fallback
        self._settings = settings
        self._clock = clock or time.time_ns

    def decide(self, charges: Sequence[Charge], spend: bool, next_probe: int) -> Decision:
        counted = self._in_mode(Mode.FALLBACK, charges)
        if self._in_mode(Mode.CLOSED, charges):
            looks = [(key, policy, 0) for key, policy, _ in counted]
            part = self.fallback.decide(looks, False) if looks else None
            return self._whole(charges, part, closed_for=max(next_probe, SECOND))
        return self._whole(charges, self.fallback.decide(counted, spend) if counted else None)

    def refund(self, decision: Decision) -> Decision:
        counted = self._in_mode(Mode.FALLBACK, decision.charges)
        if not counted:
            return decision
        part = self.fallback.refund(Decision(True, counted, (), decision.now))
        return self._whole(decision.charges, part)

    def _mode(self, charge: Charge) -> Mode:
        mode: Mode = charge[1].options.get("on_failure", self._settings.mode)
        return mode

    def _in_mode(self, mode: Mode, charges: Sequence[Charge]) -> list[Charge]:
        return [charge for charge in charges if self._mode(charge) is mode]

    def _whole(
        self, charges: Sequence[Charge], part: Decision | None, closed_for: int = 0
    ) -> Decision:
        """Widen the fallback's decision to the rules that it does not count."""
        counted = iter(() if part is None else part.standings)
        standings: list[Standing] = []
        for charge in charges:
            _, policy, cost = charge
            match self._mode(charge):
                case Mode.FALLBACK:
                    standings.append(next(counted))
                case Mode.OPEN:
                    standings.append((0, policy.meter.capacity, 0))
                case Mode.CLOSED:
                    wait = NEVER if cost > policy.meter.capacity else closed_for
                    standings.append((wait, 0, closed_for))
        return Decision(
            allowed=not any(wait for wait, _, _ in standings),
            charges=charges,
            standings=standings,
            now=self._clock() // 1000 if part is None else part.now,
            degraded=True,
            refusal_status=self._settings.closed_status if closed_for else 429,
        )
