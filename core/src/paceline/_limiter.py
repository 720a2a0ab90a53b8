"""The limiter: rules and keys in, one call to the storage, a decision out."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

from ._binding import Binder
from ._config.source import Source
from ._context import Context
from ._contracts import Clock
from ._decision import Decision, unlimited
from ._keys import own_key
from ._locks import fork_safe_lock
from ._log import Log
from ._opening import open_storage
from ._planner import Planner
from ._request import Request
from ._response import Responder
from ._rule import Rules

_DEFINING = fork_safe_lock()


class Limiter:
    """Decides requests against one storage. Building one opens no connection.

    Wherever a method takes `rules`, give a `Rule`, a rate, a limiter's name, or a list of those.
    The whole list is decided at once: a refusal spends nothing from any of them.

    Args:
        storage: A URL such as `redis://localhost:6379/1` or `memory://`, a redis-py client, or
            a storage object.
        config: Other settings, laid out as in the file. The environment is not read.
        plugins: Plugins to use beside the installed ones.
        logger: A structlog or standard logger.
        clock: Returns nanoseconds since the epoch. Redis keeps to its own clock.
    """

    def __init__(
        self,
        storage: object,
        *,
        config: Mapping[str, Any] | Source | None = None,
        plugins: Iterable[object] = (),
        logger: Any = None,
        clock: Clock | None = None,
    ) -> None:
        source = config if isinstance(config, Source) else Source(config or {})
        self.context = Context(source, plugins, Log(logger), clock)
        self._planner = _configured_planner(self.context)
        self._responder = Responder(self.context)
        self._storage = open_storage(storage, self.context)
        self.aio = AsyncLimiter(self)

    @classmethod
    def from_config(
        cls,
        source: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        *,
        storage: object = None,
        plugins: Iterable[object] = (),
        logger: Any = None,
        clock: Clock | None = None,
    ) -> Self:
        """Build a limiter from a TOML file or a mapping, and the environment, which wins."""
        return cls(storage, config=Source.load(source), plugins=plugins, logger=logger, clock=clock)

    def attempt(self, key: str, rules: Rules, *, cost: int | None = None) -> Decision:
        """Spend from a key's allowances if all have room. `cost` replaces each rule's own."""
        return self._storage.decide(self._planner.key_charges(key, rules, cost), True)

    def peek(self, key: str, rules: Rules, *, cost: int | None = None) -> Decision:
        """Return what `attempt` would answer, and spend nothing."""
        return self._storage.decide(self._planner.key_charges(key, rules, cost), False)

    def check(self, request: Request, rules: Rules) -> Decision:
        """Like `attempt`, with each rule's key and cost taken from the request."""
        charges = self._planner.request_charges(request, rules)
        return self._storage.decide(charges, True) if charges else unlimited()

    def clear(self, key: str) -> bool:
        """Forget all that a key has spent. Return False if an outage prevented that."""
        return self._storage.clear(own_key(key))

    def define(self, name: str, rules: Rules) -> None:
        """Name some rules. Defining a name again takes effect at once and keeps what was spent."""
        with _DEFINING:
            planner = self._planner
            self._planner = planner.defining({name: planner.checked_limiter(name, rules)})

    def close(self) -> None:
        """Close the storage's connections. A later call opens new ones."""
        self._storage.close()


class AsyncLimiter:
    """`Limiter.aio`: the same calls, which never block the event loop."""

    def __init__(self, limiter: Limiter) -> None:
        self._limiter = limiter
        self._storage = limiter._storage

    async def attempt(self, key: str, rules: Rules, *, cost: int | None = None) -> Decision:
        charges = self._limiter._planner.key_charges(key, rules, cost)
        return await self._storage.adecide(charges, True)

    async def peek(self, key: str, rules: Rules, *, cost: int | None = None) -> Decision:
        charges = self._limiter._planner.key_charges(key, rules, cost)
        return await self._storage.adecide(charges, False)

    async def check(self, request: Request, rules: Rules) -> Decision:
        charges = self._limiter._planner.request_charges(request, rules)
        return await self._storage.adecide(charges, True) if charges else unlimited()

    async def clear(self, key: str) -> bool:
        return await self._storage.aclear(own_key(key))

    async def close(self) -> None:
        await self._storage.aclose()


def _configured_planner(context: Context) -> Planner:
    planner = Planner(Binder(context), {})
    limiters = {}
    for name, rules in context.config.limiters.items():
        with context.config.blaming(f"limiters.{name}"):
            limiters[name] = planner.checked_limiter(name, rules)
    return planner.defining(limiters)
