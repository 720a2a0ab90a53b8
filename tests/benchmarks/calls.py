"""Calls of the limiter itself"""

import logging
from itertools import count

from limits.strategies import FixedWindowRateLimiter, SlidingWindowCounterRateLimiter

from paceline import Limiter, Rule
from tests.benchmarks.harness import OURS, Row
from tests.benchmarks.peers import limits_package, pyrate_limiter, throttled_py, throttled_py_async

RATE = "10000/hour"
QUIET = logging.Logger("quiet", logging.ERROR)
RATE_OF_FEW = "100/day"
STACK = ["5000/minute", RATE, "20000/day"]


def ours(url, rules, **config):
    """It yields the decision, which holds the remaining count and the reset."""
    attempt = Limiter(url or "memory://", config=config, logger=QUIET).attempt
    return lambda key: attempt(key, rules)


def ours_async(url, rules):
    attempt = Limiter(url).aio.attempt

    async def call(key):
        return await attempt(key, rules)

    return call


def buckets(url, rate):
    return {
        OURS: ours(url, rate),
        "throttled-py GCRA": throttled_py(url, rate),
        "throttled-py bucket": throttled_py(url, rate, using="token_bucket"),
        "pyrate-limiter": pyrate_limiter(url, rate),
    }


def on_new_keys(max_keys):
    def renaming(call):
        numbers = count()
        return lambda key: call(f"{key} {next(numbers)}")

    peer = throttled_py(None, RATE_OF_FEW, room={"MAX_SIZE": max_keys})
    own = ours(None, RATE_OF_FEW, storage={"max_keys": max_keys})
    return {OURS: renaming(own), "throttled-py GCRA": renaming(peer)}


def rows(redis):
    places = {"memory": None, "Redis": redis.url}
    for place, url in places.items():
        yield Row(f"`attempt`, {place}", buckets(url, RATE), goal=2)
    stacks = {OURS: ours(redis.url, STACK), "throttled-py GCRA": throttled_py(redis.url, *STACK)}
    yield Row("`attempt`, Redis, three rules", stacks, goal=4)
    for tasks, who, goal in (64, "64 tasks", 5), (1, "a lone caller", None):
        contenders = {
            OURS: ours_async(redis.url, RATE),
            "throttled-py GCRA": throttled_py_async(redis.url, RATE),
        }
        yield Row(f"`aio.attempt`, Redis, {who}", contenders, goal, concurrency=tasks)
    for place, url in places.items():
        log = Rule(RATE, algorithm="sliding_window")
        contenders = {OURS: ours(url, log), "limits": limits_package(url, RATE)}
        yield Row(f"Sliding window, {place}", contenders, goal=3)
    for place, url in places.items():
        yield Row(f"Refusals, {place}", buckets(url, "1/day"))
        # Threads take a while to fall into queueing for a lock.
        yield Row(f"8 threads, {place}", buckets(url, RATE), concurrency=8, seconds_per_round=0.25)
    yield Row("New keys, memory", on_new_keys(10**6))
    yield Row("New keys, memory that is full", on_new_keys(5000))
    unseen = {OURS: ours(redis.url, RATE), "throttled-py GCRA": throttled_py(redis.url, RATE)}
    yield Row("More keys than are cached, Redis", unseen, keys=50_000)
    for algorithm, using, strategy in (
        ("fixed_window", "fixed_window", FixedWindowRateLimiter),
        ("sliding_counter", "sliding_window", SlidingWindowCounterRateLimiter),
    ):
        for place, url in places.items():
            contenders = {
                OURS: ours(url, Rule(RATE, algorithm=algorithm)),
                "throttled-py": throttled_py(url, RATE, using=using),
                "limits": limits_package(url, RATE, strategy),
            }
            yield Row(f"`{algorithm}`, {place}", contenders)
