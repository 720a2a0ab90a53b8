"""Decisions made without the real storage."""

import time
from collections.abc import Sequence

from paceline import Decision
from paceline.plugin import (
    NEVER,
    SECOND,
    AsyncStorage,
    Charge,
    Clock,
    Receipt,
    Standing,
    as_only_a_look,
    costless,
)

from ._circuit import Circuit
from ._settings import Mode, Resilience


class Degraded:
    """Decides each rule by its failure mode."""

    def __init__(
        self, settings: Resilience, fallback: AsyncStorage, circuit: Circuit, clock: Clock | None
    ) -> None:
        self.fallback = fallback
        self._settings = settings
        self._circuit = circuit
        self._clock = clock or time.time_ns

    async def adecide(self, charges: Sequence[Charge], spend: bool, patience: int = 0) -> Decision:
        counted = [self._share(charge) for charge in charges if self._counts(charge)]
        closed = any(
            self._mode(each) is Mode.CLOSED and each[2] and not each[1].shadow for each in charges
        )
        if closed:
            counted, spend = costless(counted), False
        part = await self.fallback.adecide(counted, spend, patience) if counted else None
        decision = self._whole(charges, part)
        if closed:
            decision.refusal_status = self._settings.closed_status
        # If the fallback is down too, a later settlement could not find where the charge went.
        return as_only_a_look(decision) if part is not None and part.degraded else decision

    async def asettle(self, charges: Sequence[Charge], receipts: Sequence[Receipt]) -> Decision:
        made = [pair for pair in zip(charges, receipts, strict=True) if self._counts(pair[0])]
        if not made:
            return self._whole((), None)
        part = await self.fallback.asettle(
            [self._share(charge) for charge, _ in made],
            [
                receipt._replace(cost=self._share((key, policy, receipt.cost))[2], degraded=False)
                for (key, policy, _), receipt in made
            ],
        )
        return self._whole([charge for charge, _ in made] if part.charges else (), part)

    def _mode(self, charge: Charge) -> Mode:
        mode: Mode = charge[1].options.get("on_failure", self._settings.mode)
        return mode

    def _counts(self, charge: Charge) -> bool:
        return self._mode(charge) is Mode.FALLBACK

    def _share(self, charge: Charge) -> Charge:
        """Paying N times the cost is having one Nth of the allowance, under any algorithm."""
        key, policy, cost = charge
        return (
            key,
            policy,
            max(cost, min(cost * self._settings.fallback_shares, policy.meter.capacity)),
        )

    def _whole(self, charges: Sequence[Charge], part: Decision | None) -> Decision:
        """Widen the fallback's decision to the rules that it does not count."""
        counted = iter(() if part is None else part.standings)
        standings: list[Standing] = []
        allowed = True
        for charge in charges:
            _, policy, cost = charge
            match self._mode(charge):
                case Mode.FALLBACK:
                    wait, remaining, reset = next(counted)
                    remaining //= self._settings.fallback_shares
                case Mode.OPEN:
                    wait, remaining, reset = 0, policy.meter.capacity, 0
                case Mode.CLOSED:
                    remaining, reset = 0, max(self._circuit.microseconds_to_probe(), SECOND)
                    wait = NEVER if cost > policy.meter.capacity else cost and reset
            standings.append((wait, remaining, reset))
            allowed &= policy.shadow or not wait
        now = self._clock() // 1000 if part is None else part.now
        decision = Decision(allowed, charges, standings, now)
        decision.degraded, decision.delay = True, 0 if part is None else part.delay
        return decision
