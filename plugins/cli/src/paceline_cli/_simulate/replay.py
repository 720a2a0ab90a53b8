"""Deciding logged requests with a gate's rules, in a ledger of their own that forgets nothing."""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import TypeAlias

from paceline import Decision
from paceline.adapter import Gate, awaited, without_loop
from paceline.driver import BoundRule
from paceline.inspection import Plan, merged
from paceline.plugin import Ledger, Policy, Receipt

from .._rules.router import MISSING, Router
from .._rules.survey import identity_of
from .callers import Callers, Memo
from .fields import Hit, Who
from .tallies import Spending, Tally, Times, beyond_a_log

_Stack: TypeAlias = list[tuple[Memo[Who, str], Policy, int, Times]]
"""For each rule of a request: the callers' keys, the policy, the cost, and where to note it."""

_CACHED_PATHS = 1 << 16


class Replay:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._router = Router(gate.routes or ())
        self._ledger = Ledger()
        self._stack_at = lru_cache(_CACHED_PATHS)(self._find_stack)
        self._stack_of = cache(self._lay_out)
        self._tally_of: dict[Policy, Tally] = {}
        self.callers = Callers(gate.limiter.context, gate.plan(MISSING, "GET", "/")[1])
        self.tallies: dict[object, Tally] = {}
        self.seen: dict[Who, Who] = {}
        self.times: list[int] = []
        self.refusal_times: list[int] = []
        self.refused: set[Who] = set()
        self.listed = {True: 0, False: 0}
        self.lacked_status = False

    def run(self, hits: Iterable[Hit]) -> None:
        stack_at, decide, listed = self._stack_at, self._ledger.decide, self.callers.listed
        same, note_time = self.seen.setdefault, self.times.append
        for now, who, method, path, status in hits:
            note_time(now)
            who = same(who, who)  # one object for each caller makes every later look-up quick
            if listed is not None and (allowed := listed[who]) is not None:
                self.listed[allowed] += 1
                continue
            stack, uncounted = stack_at(method, path, status)
            charges = []
            for keys, policy, cost, times in stack:
                key = keys[who]
                times[key].append(now)
                charges.append((key, policy, cost))
            if not charges:
                continue
            decision = decide(charges, True, 0, now)
            for standing in decision.standings:
                if standing[0]:
                    self._note_refusal(decision, who)
                    break
            if uncounted and decision.allowed:
                self._hand_back(decision, uncounted)

    def _find_stack(self, method: str, path: str, status: int) -> tuple[_Stack, set[Policy]]:
        route, plan = self._gate.plan(self._router.find(method, path), method, path)
        return self._stack_of(route, plan, status)

    def _lay_out(self, route: str | None, plan: Plan, status: int) -> tuple[_Stack, set[Policy]]:
        rules = {
            rule.policy: rule
            for rule in plan
            if isinstance(rule, BoundRule) and not beyond_a_log(rule)
        }
        stack, uncounted = [], set()
        # Rules with one id have one `by`, and so one key.
        for _, policy, cost in merged([("", each.policy, each.cost) for each in rules.values()]):
            scope = route if "route" in policy.by.split("+") else None
            tally = self.tallies.setdefault((identity_of(policy), scope), Tally(policy, scope))
            self._tally_of[policy] = tally
            if not self._counts(policy, status):
                uncounted.add(policy)
            times = tally.demand[Spending(cost, policy not in uncounted)]
            stack.append((self.callers.keys(rules[policy], route), policy, cost, times))
        return stack, uncounted

    def _counts(self, policy: Policy, status: int) -> bool:
        if policy.count_if is None:
            return True
        self.lacked_status |= not status
        return not status or bool(without_loop(awaited(policy.count_if(status))))

    def _note_refusal(self, decision: Decision, who: Who) -> None:
        if not decision.allowed:
            self.refusal_times.append(decision.now)
            self.refused.add(who)
        for (_, policy, _), (wait, _, _) in zip(decision.charges, decision.standings, strict=True):
            if wait:
                self._tally_of[policy].refused[who] += 1

    def _hand_back(self, decision: Decision, uncounted: set[Policy]) -> None:
        now, pairs = decision.now, zip(decision.charges, decision.standings, strict=True)
        for (key, policy, cost), (wait, _, reset) in pairs:
            if policy in uncounted and not wait:
                self._ledger.settle([(key, policy, 0)], [Receipt(cost, now, now + reset)], now)
