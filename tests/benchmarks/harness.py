"""Timing several contenders on one job, interleaved, so that noise falls on all of them alike."""

import asyncio
import gc
import inspect
import statistics
import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle, islice
from time import perf_counter

OURS = "paceline"
BARE = "bare"

ROUNDS = 15


@dataclass
class Row:
    """One job. Each contender is a function, or a coroutine function, of a caller's key.

    Ours is named `OURS`. The time of one named `BARE` is taken off all the others.
    """

    name: str
    contenders: dict[str, Callable]
    goal: float | None = None
    """How many times faster than the fastest peer we aim to be."""
    concurrency: int = 1
    """Tasks for coroutine functions, and otherwise threads."""
    keys: int = 5000
    seconds_per_round: float = 0.04


@dataclass
class Timing:
    """In microseconds for one call."""

    median: float
    p99: float
    redis_cpu: float


def keys_for(count):
    """They are addresses, so that they also serve as a request's peer."""
    return [f"11.{n >> 16}.{n >> 8 & 255}.{n & 255}" for n in range(count)]


def measure(row, runner, redis_cpu):
    """The median is of the rounds' means. The p99 is of single calls, timed in a further pass."""
    keys = keys_for(row.keys)
    drivers = {
        name: _driver(call, row.concurrency, runner) for name, call in row.contenders.items()
    }
    supplies = {name: cycle(keys) for name in drivers}
    sizes = {}
    for name, drive in drivers.items():  # every key is known before the timing starts
        seconds = drive(keys, None) / len(keys)
        sizes[name] = max(4 * row.concurrency, int(row.seconds_per_round / seconds))

    means = {name: [] for name in drivers}
    cpu = dict.fromkeys(drivers, 0.0)
    gc.collect()
    for _ in range(ROUNDS):
        for name, drive in drivers.items():
            batch = list(islice(supplies[name], sizes[name]))
            before = redis_cpu()
            means[name].append(drive(batch, None) / len(batch))
            cpu[name] += (redis_cpu() - before) / len(batch) / ROUNDS

    bare = means.pop(BARE, [0] * ROUNDS)
    timings = {}
    for name, rounds in means.items():
        singles = []
        drivers[name](list(islice(supplies[name], max(1000, sizes[name]))), singles)
        median = statistics.median(mean - base for mean, base in zip(rounds, bare, strict=True))
        p99 = statistics.quantiles(singles, n=100)[-1]
        timings[name] = Timing(median * 1e6, p99 * 1e6, cpu[name] * 1e6)
    return timings


def _driver(call, concurrency, runner):
    """Return a function that makes a call for each key, and says how many seconds all took."""

    def work(keys, singles):
        if singles is None:
            for key in keys:
                call(key)
            return
        for key in keys:
            start = perf_counter()
            call(key)
            singles.append(perf_counter() - start)

    async def async_work(keys, singles):
        if singles is None:
            for key in keys:
                await call(key)
            return
        for key in keys:
            start = perf_counter()
            await call(key)
            singles.append(perf_counter() - start)

    async def in_tasks(keys, singles):
        await asyncio.gather(*(async_work(keys, singles) for _ in range(concurrency)))

    def in_threads(keys, singles):
        others = [
            threading.Thread(target=work, args=(keys, singles)) for _ in range(concurrency - 1)
        ]
        for thread in others:
            thread.start()
        work(keys, singles)
        for thread in others:
            thread.join()

    def drive(keys, singles):
        start = perf_counter()
        if inspect.iscoroutinefunction(call):
            runner.run(in_tasks(iter(keys), singles))
        else:
            in_threads(iter(keys), singles)
        return perf_counter() - start

    return drive
