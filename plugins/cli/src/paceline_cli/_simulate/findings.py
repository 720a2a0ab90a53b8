"""What a replay showed, as plain data."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from fractions import Fraction
from itertools import pairwise
from typing import Any

import attrs

from paceline.adapter import Gate
from paceline.driver import BoundRule
from paceline.plugin import DAY, SECOND, Context

from .._rules.survey import every_use
from .._rules.wording import clause_text, policy_json, rule_text
from .amounts import Amounts
from .logs import Logs
from .replay import Replay
from .tallies import Tally, beyond_a_log

SHARES = {"99": Fraction(99, 100), "99.9": Fraction(999, 1000)}

_MOST_SPANS = 24
_SPANS = [seconds * SECOND for seconds in (1, 5, 15, 60, 300, 900, 1800, 3600, 10_800, 21_600)]


def findings(gates: Sequence[Gate], logs: Logs, replay: Replay, top: int) -> dict[str, Any]:
    times, addresses = replay.times, replay.callers.addresses
    context = gates[0].limiter.context
    tallies = sorted(replay.tallies.values(), key=lambda tally: -tally.refused.total())
    return {
        "requests": len(times),
        "addresses": len({addresses[who] for who in replay.seen}),
        "first": _moment(times[0]),
        "last": _moment(times[-1]),
        "refused_requests": len(replay.refusal_times),
        "refused_addresses": len({addresses[who] for who in replay.refused}),
        "allowed_by_list": replay.listed[True],
        "denied_by_list": replay.listed[False],
        "rules": [_rule(tally, replay, context, top) for tally in tallies],
        "not_exercised": _not_exercised(gates, replay),
        "caveats": _caveats(replay),
        "timeline": _timeline(times, replay.refusal_times),
        "skipped": [{"reason": why, **attrs.asdict(each)} for why, each in logs.skipped.items()],
    }


def _rule(tally: Tally, replay: Replay, context: Context, top: int) -> dict[str, Any]:
    policy = tally.policy
    refused = Counter[str]()
    for who, count in tally.refused.items():
        refused[replay.callers.name(who, policy.by)] += count
    amounts = None if tally.is_shared else Amounts(tally, context.algorithms[policy.algorithm])
    return {
        "rule": rule_text(policy),
        **policy_json(policy),
        "route": tally.route,
        "requests": sum(sum(map(len, times.values())) for times in tally.demand.values()),
        "callers": amounts and amounts.callers,
        "refused_requests": refused.total(),
        "refused_callers": len(refused),
        "most_refused": [{"caller": name, "refused": n} for name, n in refused.most_common(top)],
        "amounts": {text: amounts and amounts.for_share(share) for text, share in SHARES.items()},
    }


def _not_exercised(gates: Sequence[Gate], replay: Replay) -> dict[str, str]:
    met = {identity for identity, _ in replay.tallies}
    reasons: dict[str, str] = {}
    for gate in gates:
        for place, use in every_use(gate):
            if use.identity in met:
                continue
            met.add(use.identity)
            idle = "no logged request reached it" if place else "no route uses it"
            if gate is not gates[0]:
                idle = "it belongs to an inner app; give that one as --app"
            scoped = isinstance(use.clause, BoundRule) and "+route" in use.clause.policy.by
            name = clause_text(use.clause) + (f" on {use.route}" if scoped and use.route else "")
            reasons[name] = beyond_a_log(use.clause) or idle
    return reasons


def _caveats(replay: Replay) -> list[str]:
    policies = [tally.policy for tally in replay.tallies.values()]
    caveats = []
    by_user = any("user" in policy.by.split("+") for policy in policies)
    if by_user and not any(user for _, user, _ in replay.seen):
        caveats.append("The log names no user, so rules by user counted addresses.")
    brief = any(policy.rate.window <= SECOND for policy in policies)
    if brief and not any(time % SECOND for time in replay.times):
        caveats.append(
            "The log's times are whole seconds, so rules with a window of a second or less saw "
            "each second's requests at once."
        )
    if replay.lacked_status:
        caveats.append("Requests with no status in the log counted for rules with count_if.")
    return caveats


def _timeline(times: list[int], refusals: list[int]) -> list[dict[str, Any]]:
    length = times[-1] - times[0]
    days = (length // (_MOST_SPANS * DAY) + 1) * DAY
    span = next((span for span in _SPANS if length < span * _MOST_SPANS), days)
    edges = range(times[0] - times[0] % min(span, DAY), times[-1] + span + 1, span)
    return [
        {
            "start": _moment(start),
            "requests": bisect_left(times, end) - bisect_left(times, start),
            "refused": bisect_left(refusals, end) - bisect_left(refusals, start),
        }
        for start, end in pairwise(edges)
    ]


def _moment(time: int) -> str:
    return datetime.fromtimestamp(time // SECOND, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
