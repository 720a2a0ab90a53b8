"""One request's way through the limiter, in as few phases as its identity allows."""

from collections.abc import Sequence
from typing import NamedTuple

from ._binding import BoundRule
from ._charges import charge_for, merged
from ._contracts import Storage
from ._decision import Decision, combined
from ._policy import Charge
from ._request import Request


class NotYetKnown(BaseException):
    """Raised by an adapter's request for what only authentication can supply.

    The rule that asked waits for the next phase. It is no `Exception`, so that a rule's own
    function cannot swallow it.
    """


class _Phase(NamedTuple):
    storage: Storage
    decision: Decision


class Visit:
    """Gathers a request's charges and decides them, all or nothing across phases.

    Args:
        outer: The visit of an enclosing app, so that the two count as one request.
    """

    __slots__ = ("_phases", "_storage", "gathered", "waiting")

    def __init__(self, storage: Storage, outer: "Visit | None" = None) -> None:
        self._storage = storage
        self._phases: list[_Phase] = outer._phases if outer else []
        self.gathered: list[Charge] = []
        self.waiting: list[BoundRule] = []

    @property
    def decision(self) -> Decision | None:
        """The decision over all phases so far; None if no rule has applied."""
        if len(self._phases) == 1:
            return self._phases[0].decision
        return combined([phase.decision for phase in self._phases]) if self._phases else None

    def gather(self, rules: Sequence[BoundRule], request: Request) -> None:
        """Work out the charges of these rules. Those that cannot be yet are left in `waiting`."""
        self.waiting = []
        for rule in rules:
            try:
                if charge := charge_for(rule, request):
                    self.gathered.append(charge)
            except NotYetKnown:
                self.waiting.append(rule)

    async def adecide(self) -> bool:
        """Charge what was gathered in one call. A refusal hands back the earlier phases."""
        charges, self.gathered = merged(self.gathered), []
        if self._phases:
            charges = await self._without_repeats(charges)
        if not charges:
            return True
        decision = await self._storage.adecide(charges, True)
        if not decision.allowed:
            self._phases[:] = [
                _Phase(storage, await storage.arefund(earlier)) for storage, earlier in self._phases
            ]
        self._phases.append(_Phase(self._storage, decision))
        return decision.allowed

    async def _without_repeats(self, charges: Sequence[Charge]) -> Sequence[Charge]:
        """Drop what an earlier phase charged, or redo that phase if this one asks for more."""
        for phase in list(self._phases):
            if phase.storage is self._storage:
                made = list(phase.decision.charges)
                both = merged([*made, *charges])
                if list(both[: len(made)]) == made:
                    charges = both[len(made) :]
                else:
                    self._phases.remove(phase)
                    await self._storage.arefund(phase.decision)
                    charges = both
        return charges
