"""What the drafts say of each policy, taken from a decision or from windows."""

import math
import string
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote

from paceline import Decision, Window
from paceline.driver import DEFAULT_WINDOW
from paceline.plugin import NEVER, SECOND

_UNESCAPED = string.punctuation.replace('"', "").replace("\\", "").replace("%", "") + " "


class Quota(NamedTuple):
    """Whole numbers only. Times are in seconds, rounded up so that no caller is early."""

    name: str
    amount: int | None
    period: int | None
    capacity: int | None
    remaining: int | None
    reset: int | None
    concurrent: bool = False


def of_decision(decision: Decision) -> tuple[list[Quota], Quota]:
    """Return all the quotas and the binding one. One that refuses gives its wait as its reset."""
    binding = decision.binding()[0]
    pairs = zip(decision.charges, decision.standings, strict=True)
    enforced = [(policy, standing) for (_, policy, _), standing in pairs if not policy.shadow]
    quotas: list[Quota] = []
    position = 0
    for policy, (wait, remaining, reset) in enforced:
        if policy is binding:
            position = len(quotas)
        amount, period = policy.rate
        quotas.append(
            Quota(
                policy.name or (DEFAULT_WINDOW if len(enforced) == 1 else policy.label),
                amount,
                -(period // -SECOND),
                policy.meter.capacity,
                remaining,
                -((wait if 0 < wait < NEVER else reset) // -SECOND),
                policy.leased,
            )
        )
    return quotas, quotas[position]


def of_windows(windows: Sequence[Window], now: datetime) -> tuple[list[Quota], Quota]:
    """Return all the quotas and the one closest to exhaustion."""
    quotas = []
    for window in windows:
        limit = None if window.limit is None else int(window.limit)
        period = math.ceil(window.window_seconds) if window.window_seconds else None
        reset = max(0, math.ceil((window.reset - now).total_seconds())) if window.reset else None
        quotas.append(Quota(window.name, limit, period, limit, window.remaining, reset))
    return quotas, min(quotas, key=lambda each: (each.remaining is None, each.remaining))


@lru_cache(maxsize=1024)
def quoted_names(names: tuple[str, ...]) -> list[str]:
    """Write names as structured strings, which hold only ASCII and must not repeat."""
    quoted: dict[str, str] = {}
    for name in names:
        text = plain = quote(name, _UNESCAPED, errors="replace")
        repeat = 1
        while text.lower() in quoted:
            repeat += 1
            text = f"{plain}-{repeat}"
        quoted[text.lower()] = f'"{text}"'
    return list(quoted.values())
