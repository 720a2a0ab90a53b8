"""Holding a place under a concurrency rule for as long as a response streams."""

import weakref
from collections.abc import AsyncIterator
from threading import Thread
from typing import Any, Self

from paceline.adapter import Exchange
from paceline_wsgi import HeldBody


def hold_during(response: Any, exchange: Exchange) -> None:
    chunks = response.streaming_content
    held = (_AsyncHeldBody if response.is_async else HeldBody)(exchange, chunks)
    response.streaming_content = held  # Django will call its `close`
    weakref.finalize(held, _abandon, exchange).atexit = False


def _abandon(exchange: Exchange) -> None:
    """Outer middleware may drop a response unclosed, as for a 304.

    It takes a thread, because a collection can start on an event loop or under any lock.
    """
    if exchange.unsettled:
        Thread(target=lambda: exchange.blocking(exchange.end()), daemon=True).start()


class _AsyncHeldBody:
    def __init__(self, exchange: Exchange, chunks: AsyncIterator[bytes]) -> None:
        self._exchange = exchange
        self._chunks = chunks

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        try:
            chunk = await anext(self._chunks)
        except BaseException:
            await self._exchange.end()
            raise
        await self._exchange.sending(len(chunk))
        return chunk

    def close(self) -> None:
        self._exchange.blocking(self._exchange.end())
