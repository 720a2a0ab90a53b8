"""Other limiters, each as a function of a key that yields the remaining count and the reset."""

from functools import cache

import limits
import pyrate_limiter as pyrate
import redis
import throttled
import throttled.asyncio

ROOM_FOR_KEYS = {"MAX_SIZE": 2 * 10**6}  # throttled-py would otherwise keep only 1,024


def throttled_py(url, *rates, using="gcra", room=ROOM_FOR_KEYS):
    store = throttled.RedisStore(url) if url else throttled.MemoryStore(options=room)
    limiters = [
        throttled.Throttled(using=using, quota=rate, store=store, key_prefix=f"t{using[0]}{index}")
        for index, rate in enumerate(rates)
    ]
    if len(limiters) == 1:
        return lambda key: limiters[0].limit(key).state
    return lambda key: [limiter.limit(key).state for limiter in limiters]


def throttled_py_async(url, rate):
    store = throttled.asyncio.RedisStore(url)
    limiter = throttled.asyncio.Throttled(using="gcra", quota=rate, store=store)

    async def call(key):
        return (await limiter.limit(key)).state

    return call


def limits_package(url, rate, strategy=limits.strategies.MovingWindowRateLimiter):
    limiter, item = (
        strategy(limits.storage.storage_from_string(url or "memory://")),
        limits.parse(rate),
    )
    return lambda key: (limiter.hit(item, key), limiter.get_window_stats(item, key))


def pyrate_limiter(url, rate):
    """It has a limiter for each key, and yields only the verdict."""
    item = limits.parse(rate)
    rates = [pyrate.Rate(item.amount, item.get_expiry() * 1000)]
    client = url and redis.Redis.from_url(url)

    class OneBucket(pyrate.SingleBucketFactory):
        def schedule_leak(self, bucket):
            """It would start a thread for each key, which GCRA has no use for."""

    @cache
    def limiter_for(key):
        store = pyrate.RedisStateStore(client, f"p:{key}") if url else None
        return pyrate.Limiter(OneBucket(pyrate.StateBucket(rates, pyrate.GCRA(), store)))

    return lambda key: limiter_for(key).try_acquire(key, blocking=False)
