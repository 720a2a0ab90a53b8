"""One asyncio connection, carrying one batch of calls at a time."""

import asyncio
from typing import Any

import redis
from redis.exceptions import NoScriptError

from ._endpoint import Endpoint
from ._script import FAILED, Call, Script


class Lane:
    def __init__(self, endpoint: Endpoint, script: Script) -> None:
        self._connection = endpoint.async_connection()
        self._script = script
        self.task: asyncio.Task[None] | None = None
        self.silent_ticks = 0
        """How long Redis has kept the present step waiting."""

    async def run(self, batch: Call) -> list[Any]:
        """Return the script's reply."""
        try:
            reply: list[Any] = await self._exchange(batch)
        except BaseException:
            await self.close()  # or a late reply would answer the next batch
            raise
        if FAILED in reply:
            await self.close()  # it may lead to a primary that has become a replica
        return reply

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)

    async def _exchange(self, batch: Call) -> Any:
        connection = self._connection
        self.silent_ticks = 0
        # Once sent, a call is never sent again: so a closed socket must be noticed first.
        if not await self._is_open():
            await self.close()
            await connection.connect()
            self.silent_ticks = 0
        await connection.send_packed_command(self._script.by_digest(batch), False)
        try:
            return await connection.read_response()
        except NoScriptError:
            self.silent_ticks = 0
            await connection.send_packed_command(self._script.in_full(batch), False)
            return await connection.read_response()

    async def _is_open(self) -> bool:
        try:
            return self._connection.is_connected and not await self._connection.can_read()
        except redis.ConnectionError:
            return False
