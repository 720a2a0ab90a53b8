"""The `[allow]` and `[deny]` lists."""

from collections.abc import Callable, Sequence
from ipaddress import ip_network

import attrs

from ._algorithms.token_bucket import TokenBucket
from ._config.settings import AllowList, DenyList, IpSettings, LimitingSettings
from ._context import Context
from ._decision import Decision
from ._policy import NEVER, Charge, Policy
from ._rate import SECOND, Rate
from ._request import Request
from ._resolvers import simple
from ._resolvers.ip import IpResolver

_NOTHING = Rate(0, SECOND)
_DENIAL = Policy(
    id="deny",
    name="deny",
    rate=_NOTHING,
    by="global",
    algorithm="token_bucket",
    meter=TokenBucket(_NOTHING, None, {}),
)


class Listed(Exception):
    """The caller is on a list, so the rules do not decide."""

    def __init__(self, allowed: bool) -> None:
        self.allowed = allowed


@attrs.frozen(eq=False)
class CallerList:
    label: str
    allows: bool
    holds: Callable[[Request], bool]
    needs_user: bool
    by_user = False  # a route with no user is simply not on the list

    async def charges(self, request: Request) -> Sequence[Charge]:
        if self.holds(request):
            raise Listed(self.allows)
        return ()


def caller_lists(context: Context) -> tuple[CallerList, ...]:
    if not context.config[LimitingSettings].enabled:
        return ()
    lists = []
    for name, listed in ("deny", context.config[DenyList]), ("allow", context.config[AllowList]):
        if listed.networks:
            holds = _within(listed.networks, IpResolver(context.config[IpSettings], context.log))
            lists.append(CallerList(f"{name}.networks", name == "allow", holds, needs_user=False))
        if listed.users:
            holds = _among(listed.users)
            lists.append(CallerList(f"{name}.users", name == "allow", holds, needs_user=True))
    return tuple(lists)


def denial(now: int) -> Decision:
    decision = Decision(False, [("", _DENIAL, 1)], [(NEVER, 0, 0)], now)
    decision.refusal_status = 403
    return decision


def _among(users: frozenset[str]) -> Callable[[Request], bool]:
    return lambda request: simple.user(request) in users


def _within(texts: Sequence[str], resolver: IpResolver) -> Callable[[Request], bool]:
    # One set for each size of network, so that a long list costs no more than a short one.
    prefixes: dict[tuple[int, int], set[int]] = {}
    for network in map(ip_network, texts):
        shift = network.max_prefixlen - network.prefixlen
        start = int(network.network_address)
        prefixes.setdefault((network.version, shift), set()).add(start >> shift)

    def holds(request: Request) -> bool:
        address = resolver.caller(request).address
        return address is not None and any(
            version == address.version and int(address) >> shift in starts
            for (version, shift), starts in prefixes.items()
        )

    return holds
