"""The answer to a request, worked out from the storage's figures only as far as it is read."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from ._policy import NEVER, Charge, Policy, Standing
from ._rate import SECOND
from ._window import Window

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Decision:
    """Whether a request may pass, and where its caller stands. It is true when allowed.

    `limit`, `remaining`, `reset_after` and `retry_after` describe the binding rule: on a refusal
    the one with the longest wait, otherwise the one with the least remaining. Where no rule
    applied, `limit` and `remaining` are None.

    Storages build decisions, from the charges, a standing for each, and their own time in
    microseconds since the epoch.
    """

    __slots__ = ("allowed", "charges", "degraded", "now", "refusal_status", "standings")

    def __init__(
        self,
        allowed: bool,
        charges: Sequence[Charge],
        standings: Sequence[Standing],
        now: int,
        degraded: bool = False,
        refusal_status: int = 429,
    ) -> None:
        self.allowed = allowed
        self.charges = charges
        self.standings = standings
        self.now = now
        self.degraded = degraded
        self.refusal_status = refusal_status

    def __bool__(self) -> bool:
        return self.allowed

    @property
    def exceeded(self) -> bool:
        return not self.allowed

    @property
    def limit(self) -> int | None:
        """The size of the whole allowance: the rule's burst if it has one, else its amount."""
        return self.binding()[0].meter.capacity if self.charges else None

    @property
    def remaining(self) -> int | None:
        return self.binding()[1][1] if self.charges else None

    @property
    def reset_after(self) -> float:
        """Seconds until the allowance is whole."""
        return self.binding()[1][2] / SECOND if self.charges else 0.0

    @property
    def retry_after(self) -> float:
        """Seconds until the same request would pass: 0 when allowed, infinite if it never can."""
        wait = 0 if self.allowed else self.binding()[1][0]
        return math.inf if wait == NEVER else wait / SECOND

    @property
    def windows(self) -> list[Window]:
        """A window for each rule that applied."""
        lone = len(self.charges) == 1
        return [
            Window(
                name=policy.name or ("default" if lone else str(policy.rate)),
                limit=policy.meter.capacity,
                window_seconds=_seconds(policy.rate.window),
                remaining=remaining,
                reset=_EPOCH + timedelta(microseconds=self.now + reset),
            )
            for (_, policy, _), (_, remaining, reset) in zip(
                self.charges, self.standings, strict=True
            )
        ]

    def binding(self) -> tuple[Policy, Standing]:
        """Return the binding rule and its standing. Some rule must have applied."""
        standings = self.standings
        index = 0
        if len(standings) > 1:
            tightness = [(wait, -remaining, reset) for wait, remaining, reset in standings]
            index = tightness.index(max(tightness))
        return self.charges[index][1], standings[index]

    def __repr__(self) -> str:
        return (
            f"Decision(allowed={self.allowed}, limit={self.limit}, remaining={self.remaining}, "
            f"reset_after={self.reset_after}, retry_after={self.retry_after}, "
            f"degraded={self.degraded})"
        )


def unlimited() -> Decision:
    """The decision for a request that no rule covers."""
    return Decision(True, (), (), 0)


def combined(decisions: Sequence[Decision]) -> Decision:
    """Join the decisions of a request's phases, on the clock of the last."""
    last = decisions[-1]
    standings = [
        (wait, remaining, max(0, decision.now + reset - last.now))
        for decision in decisions
        for wait, remaining, reset in decision.standings
    ]
    return Decision(
        last.allowed,
        [charge for decision in decisions for charge in decision.charges],
        standings,
        last.now,
        any(decision.degraded for decision in decisions),
        last.refusal_status,
    )


def _seconds(microseconds: int) -> float:
    return microseconds / SECOND if microseconds % SECOND else microseconds // SECOND
