"""Allowances kept on servers that come and go: a cluster, or a primary that sentinels name."""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

from redis.exceptions import AskError, MovedError

from paceline import Decision, StorageError
from paceline.plugin import Charge, Context, Receipt, decide_in_parts, settle_in_parts, without_loop

from ._directory import Address, Directory, Span
from ._endpoint import Endpoint, Redirected
from ._layout import Layout, decision_from
from ._script import Call, Script
from ._server import Server

_PAUSE = 0.005
_MOST_HOPS = 5


class FleetStorage:
    """Each slot's charges are one run of the script, on the server that holds the slot."""

    can_fail = True

    def __init__(
        self, endpoint: Endpoint, survey: Callable[[], list[Span]], sharded: bool, context: Context
    ) -> None:
        self.layout = Layout(context)
        self.directory = Directory(survey)
        self.timeout = endpoint.timeout
        self._endpoint = endpoint
        self._script = Script(context.algorithms)
        self._servers: dict[Address, Server] = {}
        self._slot_of = lru_cache(4096)(self.layout.slot) if sharded else lambda key: 0

    def domain(self, key: str) -> str:
        address = self.directory.lookup(self._slot_of(key))
        return f"{address[0]}:{address[1]}" if address else "unassigned"

    def server(self, address: Address) -> Server:
        return self._servers.get(address) or self._servers.setdefault(
            address, Server(self._endpoint.at(address), self._script)
        )

    def decide(self, charges: Sequence[Charge], spend: bool, patience: int = 0) -> Decision:
        return without_loop(decide_in_parts(partial(self._slot, True), charges, spend, patience))

    async def adecide(self, charges: Sequence[Charge], spend: bool, patience: int = 0) -> Decision:
        return await decide_in_parts(partial(self._slot, False), charges, spend, patience)

    def settle(self, charges: Sequence[Charge], receipts: Sequence[Receipt]) -> Decision:
        slots = [self._slot(True, key) for key, _, _ in charges]
        return without_loop(settle_in_parts(slots, charges, receipts))

    async def asettle(self, charges: Sequence[Charge], receipts: Sequence[Receipt]) -> Decision:
        slots = [self._slot(False, key) for key, _, _ in charges]
        return await settle_in_parts(slots, charges, receipts)

    def clear(self, key: str) -> bool:
        return without_loop(self._slot(True, key).run(self.layout.clearing(key), ())).allowed

    async def aclear(self, key: str) -> bool:
        return (await self._slot(False, key).run(self.layout.clearing(key), ())).allowed

    def close(self) -> None:
        for server in list(self._servers.values()):
            server.pool.close()

    async def aclose(self) -> None:
        for server in list(self._servers.values()):
            await server.aclose()

    def _slot(self, blocking: bool, key: str) -> "_Slot":
        return _Slot(self, self._slot_of(key), blocking)


class _Slot(NamedTuple):
    fleet: FleetStorage
    number: int
    blocking: bool

    async def adecide(self, charges: Sequence[Charge], spend: bool, patience: int = 0) -> Decision:
        return await self.run(self.fleet.layout.deciding(charges, spend, patience), charges)

    async def asettle(self, charges: Sequence[Charge], receipts: Sequence[Receipt]) -> Decision:
        return await self.run(self.fleet.layout.settling(charges, receipts), charges)

    async def run(self, call: Call, charges: Sequence[Charge]) -> Decision:
        """Follow redirections, each of which proves that the script has not run."""
        fleet, directory = self.fleet, self.fleet.directory
        address, asking = directory.lookup(self.number) or await self._discover(), False
        for hop in range(_MOST_HOPS + int(fleet.timeout / _PAUSE)):
            server = fleet.server(address)
            try:
                if self.blocking:
                    answer = server.pool.run(call, asking)
                else:
                    answer = await server.loops.run(call, self.number, asking)
                decision = decision_from(answer, charges)
            except Redirected as redirected:
                cause, asking = redirected.cause, False
                if isinstance(cause, AskError):
                    address = cause.host or address[0], cause.port
                    asking = not isinstance(cause, MovedError)
                    if not asking:
                        directory.moved(self.number, address)
                else:  # some of the caller's keys are on their way to another node
                    address = directory.lookup(self.number) or address
                if hop >= _MOST_HOPS:
                    await self._pause()
            except StorageError:
                directory.failing.add(address)
                directory.lookup(self.number)
                raise
            else:
                if decision.allowed:  # a replica too can refuse
                    directory.failing.discard(address)
                return decision
        raise StorageError(f"slot {self.number} was still moving after {fleet.timeout} s")

    async def _discover(self) -> Address:
        survey = self.fleet.directory.refreshed()
        if self.blocking:
            concurrent.futures.wait([survey], self.fleet.timeout)
        else:
            with suppress(TimeoutError, StorageError):
                await asyncio.wait_for(asyncio.wrap_future(survey), self.fleet.timeout)
        if address := self.fleet.directory.lookup(self.number):
            return address
        reason = survey.exception() if survey.done() else "no answer in time"
        raise StorageError(f"cannot find the server for a key: {reason or 'its slot has none'}")

    async def _pause(self) -> None:
        if self.blocking:
            time.sleep(_PAUSE)  # noqa: ASYNC251
        else:
            await asyncio.sleep(_PAUSE)
