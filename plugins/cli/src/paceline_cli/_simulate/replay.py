"""Deciding a log's requests in order, in a ledger of their own that forgets nothing."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import attrs

from paceline.plugin import Charge, Ledger, Policy, Receipt

from .tallies import Tally
from .traffic import Caller, Traffic
from .trials import Trials


class Replay:
    """Fills in whom each rule refuses.

    A key that its rule would admit even if no other rule refused anything cannot change any
    decision. Most keys are such, and are left out.
    """

    def __init__(self, traffic: Traffic, trials: Mapping[Tally, Trials]) -> None:
        self._charges = defaultdict[int, list[Charge]](list)
        self._tally_of: dict[Policy, Tally] = {}
        self._handed_back: set[Policy] = set()
        self.refusal_times: list[int] = []
        self.refused_addresses: set[str] = set()

        ids = Counter((tally.policy.id, tally.route) for tally in trials)
        for tally, its in trials.items():
            # Two amounts under one name share their state, so neither can be tried alone.
            alone = ids[tally.policy.id, tally.route] == 1
            at_risk = its.refused_keys(tally.policy.meter, its.keys) if alone else its.keys
            self._enter(tally, set(at_risk))
        refusers = self._decide(traffic.times)
        for caller, numbers in traffic.callers.items():
            if refusals := list(filter(None, map(refusers.get, numbers))):
                self._note(caller, Counter(refusals))

    def _enter(self, tally: Tally, keys: set[str]) -> None:
        for (cost, stays, lockout), asked in tally.demand.items():
            policy = attrs.evolve(tally.policy, lockout=lockout)
            self._tally_of[policy] = tally
            if not stays:
                self._handed_back.add(policy)
            for key in keys & asked.keys():
                charge = key, policy, cost
                for number in asked[key]:
                    self._charges[number].append(charge)

    def _decide(self, times: Sequence[int]) -> dict[int, tuple[Policy, ...]]:
        """Return the policies that had no room, for each request that met any."""
        ledger = Ledger()
        refusers: dict[int, tuple[Policy, ...]] = {}
        for number in sorted(self._charges):
            charges, now = self._charges.pop(number), times[number]
            decision = ledger.decide(charges, True, 0, now)
            if not decision.allowed:
                self.refusal_times.append(now)
            for position, (wait, _, reset) in enumerate(decision.standings):
                key, policy, cost = charges[position]
                if wait:
                    refusers[number] = (*refusers.get(number, ()), policy)
                elif policy in self._handed_back and decision.allowed:
                    ledger.settle([(key, policy, 0)], [Receipt(cost, now, now + reset)], now)
        return refusers

    def _note(self, caller: Caller, refusals: Counter[tuple[Policy, ...]]) -> None:
        for policies, count in refusals.items():
            for policy in policies:
                self._tally_of[policy].refused[caller.name(policy.by)] += count
                if not policy.shadow:
                    self.refused_addresses.add(caller.address)
