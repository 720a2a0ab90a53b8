"""One request's way through the limiter, in as few phases as its identity allows."""

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from ._blocking import awaited, despite_cancellation
from ._charges import BoundRule, Clause, merged
from ._decision import Decision
from ._joining import joined
from ._lists import CallerList, Listed, denial
from ._policy import Charge
from ._request import Request
from ._settling import hand_back, settle

if TYPE_CHECKING:
    from ._aio import AsyncLimiter

_Phase: TypeAlias = tuple["AsyncLimiter", Decision]


class NotYetKnown(BaseException):
    """Raised by an adapter's request for what only authentication can supply.

    The rule that asked waits for the next phase. It is no `Exception`, so that a rule's own
    function cannot swallow it.
    """


class Visit:
    """Gathers a request's charges and decides them, all or nothing across phases.

    An adapter calls `gather` and `decide` for each phase. If the visit is then `unsettled`, it
    calls `respond` before it sends the status, and `end` however the request ends.

    Args:
        side: `limiter.aio`, or `limiter.blocking` for coroutines that `without_loop` runs.
        outer: The visit of an enclosing app, so that the two count as one request.
    """

    unsettled = False
    _allowed_by_list: bool | None = None
    gathered: Sequence[Charge] = ()
    waiting: Sequence[Clause] = ()

    def __init__(
        self, side: "AsyncLimiter", request: Request, outer: "Visit | None" = None
    ) -> None:
        self.request = request
        self._side = side
        self._phases: list[_Phase] = outer._phases if outer else []

    @property
    def decision(self) -> Decision | None:
        """The decision over all phases as it now stands; None if no rule has applied."""
        phases = self._phases
        if len(phases) == 1 and not ((only := phases[0][1]).revisions or only.parts):
            return only
        return joined([decision for _, decision in phases]) if phases else None

    async def gather(self, plan: Sequence[Clause]) -> None:
        """Work out the charges of a plan. What cannot be known yet is left in `waiting`."""
        request, gathered, waiting = self.request, list(self.gathered), []
        for clause in plan:
            try:
                if type(clause) is BoundRule and not clause.has_functions:
                    gathered.append((clause.key_of(request), clause.policy, clause.cost))
                else:
                    gathered += await clause.charges(request)
            except NotYetKnown:
                waiting.append(clause)
            except Listed as listed:
                self._allowed_by_list = listed.allowed and self._allowed_by_list is not False
        if self._allowed_by_list:
            waiting = [clause for clause in waiting if isinstance(clause, CallerList)]
        self.gathered, self.waiting = gathered, waiting

    async def decide(self) -> bool:
        """Charge what was gathered in one call. A refusal hands back the earlier phases."""
        side, charges = self._side, self.gathered
        self.gathered = ()
        if self._allowed_by_list is not None:
            return await self._decide_by_list(self._allowed_by_list)
        if len(charges) > 1:
            charges = merged(charges)
        if self._phases and charges:
            charges = await self._without_repeats(charges)
        if not charges:
            return True
        decision = await side.storage.adecide(charges, True)
        for _, policy, _ in charges:
            if policy.shadow or policy.leased or policy.count_if:
                self._watch(decision)
                break
        if self._phases and not decision.allowed:
            await self._hand_back()
        self._phases.append((side, decision))
        return decision.allowed

    def headers(self, sent: Mapping[str, str]) -> list[tuple[str, str]]:
        """The headers for the response, given the app's own by lower-case name."""
        return self._side.responder.headers(self.shown, self.request, sent)

    @property
    def shown(self) -> Decision | None:
        """The decision without its shadow rules; None if that leaves nothing."""
        decision = self.decision
        if decision is None or not decision.charges:
            return None
        for _, policy, _ in decision.charges:
            if policy.shadow:
                enforced = [charge for charge in decision.charges if not charge[1].shadow]
                return joined([decision], enforced) if enforced else None
        return decision

    async def respond(self, status: int) -> None:
        """Hand back the charges that this status does not count for."""
        for side, decision in self._phases:
            uncounted = {
                charge: 0
                for charge in decision.charges
                if charge[1].count_if and not await awaited(charge[1].count_if(status))
            }
            await settle(side.storage, decision, uncounted)

    async def end(self) -> None:
        """Give up the places that the request held. A second call does nothing."""
        if self.unsettled:
            self.unsettled = False
            await despite_cancellation(self._side.storage, self._release())

    def _watch(self, decision: Decision) -> None:
        self._side.shadows.note(decision)
        if decision.allowed:
            policies = [policy for _, policy, _ in decision.charges]
            self.unsettled |= any(policy.leased or policy.count_if for policy in policies)
            self._side.leases.keep(decision)

    async def _release(self) -> None:
        for side, decision in self._phases:
            await side.release(decision)

    async def _hand_back(self) -> None:
        for side, decision in self._phases:
            await hand_back(side.storage, decision)

    async def _decide_by_list(self, allowed: bool) -> bool:
        await self._hand_back()
        await self._release()
        self._phases[:] = [] if allowed else [(self._side, denial(time.time_ns() // 1000))]
        return allowed

    async def _without_repeats(self, charges: Sequence[Charge]) -> Sequence[Charge]:
        """Drop what an earlier phase charged, or redo that phase if this one asks for more."""
        for side, decision in list(self._phases):
            if side.limiter is self._side.limiter:
                made = list(decision.charges)
                both = merged([*made, *charges])
                if list(both[: len(made)]) == made:
                    charges = both[len(made) :]
                else:
                    self._phases.remove((side, decision))
                    await hand_back(side.storage, decision)
                    await side.release(decision)
                    charges = both
        return charges
