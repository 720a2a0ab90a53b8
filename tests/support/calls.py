"""One way for a test to call a limiter, whether sync or async."""

import asyncio


class SyncCalls:
    def __init__(self, limiter):
        self.attempt, self.peek = limiter.attempt, limiter.peek
        self.check, self.clear = limiter.check, limiter.clear
        self.define = limiter.define
        self.refund = limiter._storage.refund


class AsyncCalls:
    def __init__(self, limiter, runner):
        def blocking(function):
            return lambda *args, **kwargs: runner.run(function(*args, **kwargs))

        self.attempt, self.peek = blocking(limiter.aio.attempt), blocking(limiter.aio.peek)
        self.check, self.clear = blocking(limiter.aio.check), blocking(limiter.aio.clear)
        self.define = limiter.define
        self.refund = blocking(limiter._storage.arefund)


async def at_once(limiter, times, rules, key="k"):
    return await asyncio.gather(*(limiter.aio.attempt(key, rules) for _ in range(times)))
