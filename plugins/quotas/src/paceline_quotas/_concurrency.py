"""A cap on what is in flight at once. concurrency.lua is its twin."""

from collections.abc import Sequence
from typing import TypeAlias

from paceline.plugin import NEVER, SECOND, Receipt, Standing

from ._base import Quota, lua_source

State: TypeAlias = tuple[int, int, int, dict[str, Sequence[int]]]
"""`(last, held, first, leases)`: no lease lapses after `last` or before `first`.

A lease is `(lapses_at, cost)`, under the time at which it was first to lapse. No two are given
the same one, and a receipt holds it.
"""

_RETRY_AFTER = SECOND  # no one knows when a holder will finish


class Concurrency(Quota):
    """The rule's window is the lease, after which the place of a dead worker is free."""

    lua = lua_source("concurrency")
    keeps_log = True
    leased = True

    def step(self, state: State | None, now: int, cost: int) -> tuple[Standing, State | None]:
        last, held, first, leases = _without_lapsed(state, now)
        if 0 < cost <= self.capacity - held:
            last = max(now + self.window, last + 1)
            taken = last, held + cost, min(first, last), {**leases, str(last): (last, cost)}
            return (0, self.capacity - held - cost, last - now), taken
        wait = NEVER if cost > self.capacity else cost and min(_RETRY_AFTER, self.window)
        return (wait, max(0, self.capacity - held), held and last - now), None

    def settle(self, state: State | None, now: int, cost: int, receipt: Receipt) -> State | None:
        """A cost of 0 gives the place up, and any other renews it."""
        last, held, first, leases = _without_lapsed(state, now)
        name, lapses_at = str(receipt.whole_at), now + self.window
        if receipt.cost and (lease := leases.pop(name, None)):
            if cost:
                leases[name] = lapses_at, lease[1]
                last, first = max(last, lapses_at), min(first, lapses_at)
            else:
                held -= lease[1]
        return (last, held, first, leases) if leases else None


def _without_lapsed(state: State | None, now: int) -> State:
    if state is None or state[0] <= now:
        return 0, 0, NEVER, {}
    if now < state[2]:
        return state
    live = {name: lease for name, lease in state[3].items() if lease[0] > now}
    first = min((lease[0] for lease in live.values()), default=NEVER)
    return state[0], sum(lease[1] for lease in live.values()), first, live
