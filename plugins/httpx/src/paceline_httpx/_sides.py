"""The little that differs between pacing a thread and pacing a task."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar
from weakref import WeakValueDictionary

from paceline import Limiter

T = TypeVar("T")


class AsyncSide:
    def __init__(self, limiter: Limiter) -> None:
        self.limiter = limiter.aio
        self._lines = WeakValueDictionary[str, asyncio.Lock]()

    @asynccontextmanager
    async def first_in_line(self, key: str, timeout: float) -> AsyncIterator[None]:
        """Wait for those ahead with the same key, but no longer than the timeout."""
        lock, acquired = self._lines.setdefault(key, asyncio.Lock()), False
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout if lock.locked() else None):
                acquired = await lock.acquire()
        try:
            yield
        finally:
            if acquired:
                lock.release()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def finish(self, work: Awaitable[T]) -> T:
        """See some work through, even if the task is cancelled."""
        return await asyncio.shield(work)


class SyncSide:
    """Its coroutines block and never suspend."""

    def __init__(self, limiter: Limiter) -> None:
        self.limiter = limiter.blocking
        self._lines = WeakValueDictionary[str, threading.Lock]()

    @asynccontextmanager
    async def first_in_line(self, key: str, timeout: float) -> AsyncIterator[None]:
        lock = self._lines.setdefault(key, threading.Lock())
        acquired = lock.acquire(timeout=timeout)
        try:
            yield
        finally:
            if acquired:
                lock.release()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    async def finish(self, work: Awaitable[T]) -> T:
        return await work
