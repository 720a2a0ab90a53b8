import asyncio
import os
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from paceline import Limiter, Rule
from paceline_testing import Sandbox
from tests.support.clock import Clock


def bounded(max_keys, clock):
    return Limiter("memory://", config={"storage": {"max_keys": max_keys}}, clock=clock)


@pytest.fixture
def _restless_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("_restless_threads")
@pytest.mark.parametrize("algorithm", ["token_bucket", "sliding_window"])
def test_threads_admit_exactly_the_limit(algorithm):
    limiter, rule = Limiter("memory://"), Rule("2000/year", algorithm=algorithm)
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(lambda _: limiter.attempt("k", rule).allowed, range(4000))) == 2000


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_during_a_check_does_not_hang_the_child():
    limiter, done = Limiter("memory://"), threading.Event()

    def check_until_done():
        while not done.is_set():
            limiter.attempt("busy", "1000000/s")

    with ThreadPoolExecutor() as pool:
        pool.submit(check_until_done)
        children = []
        for _ in range(20):
            if (child := os.fork()) == 0:
                os._exit(limiter.attempt("k", "8/day").remaining)
            children.append(child)
        done.set()
    assert [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children] == [7] * 20


def test_a_million_one_off_keys_stay_within_bounds(logs):
    limiter, threads = bounded(1000, Clock()), threading.active_count()
    for _ in range(6):
        limiter.attempt("refused", "5/hour")
    for _ in range(3):
        limiter.attempt("regular", "5/hour")
    for number in range(10**6):
        limiter.attempt(str(number), "5/hour")
    assert len(limiter._storage) == 1000
    assert threading.active_count() <= threads
    assert not limiter.attempt("refused", "5/hour")
    assert limiter.attempt("regular", "5/hour").remaining == 1
    (report,) = logs
    assert "storage.max_keys" in report["event"]


def test_refused_callers_go_after_those_who_only_spent_everything(logs):
    limiter = bounded(2, Clock())
    for key in "refused", "refused", "spent", "spent too":
        limiter.attempt(key, "1/hour")
    assert not limiter.peek("refused", "1/hour")
    assert limiter.peek("spent", "1/hour")


def test_idle_keys_go_and_live_ones_stay(logs):
    clock = Clock()
    limiter = bounded(10_000, clock)
    limiter.attempt("slow", "1/day")
    for number in range(2000):
        limiter.attempt(str(number), "5/minute")
    clock.advance(7200)
    assert not any(limiter.attempt("slow", "1/day") for _ in range(10))
    assert len(limiter._storage) == 1
    assert logs == []


def test_an_async_waiter_leaves_the_loop_free(monkeypatch):
    monkeypatch.setattr(Sandbox, "available", False)  # or a wrapper would hide the storage's class
    limiter = Limiter("memory://", clock=Clock())

    async def is_left_waiting():
        await limiter.aio.attempt("k", "1/200ms")
        waiter = asyncio.create_task(limiter.aio.wait("k", "1/200ms"))
        await asyncio.sleep(0)
        return not waiter.done() and await waiter

    assert asyncio.run(is_left_waiting())


def test_looking_stores_nothing():
    limiter = Limiter("memory://")
    limiter.peek("a", "1/day")
    limiter.attempt("b", "1/day", cost=0)
    limiter.attempt("c", "1/day", cost=2)
    assert len(limiter._storage) == 0


def test_keys_that_have_refilled_make_way_for_a_newcomer(logs):
    clock = Clock()
    limiter = bounded(100, clock)
    for number in range(100):
        limiter.attempt(str(number), "1000/day", cost=900)
    clock.advance(0.89 * 86_400)
    admitted = 0
    for number in range(50):
        admitted += limiter.attempt("newcomer", "5/hour").allowed
        limiter.attempt(f"one-off {number}", "1000/hour")
    assert admitted == 5


def test_making_room_for_one_rule_loses_no_charge_of_another(logs):
    clock = Clock()
    limiter = bounded(3, clock)
    for key in "a", "b", "k":
        limiter.attempt(key, "1/second")
    clock.advance(60)
    assert limiter.attempt("k", ["1/hour", "1/second"])
    assert not limiter.peek("k", "1/second")


def test_making_room_for_a_booking_drops_nothing_that_is_live_until_then(logs):
    limiter = bounded(4, Clock())
    for key in "a", "b":
        limiter.attempt(key, "1/minute")
    limiter.attempt("little", "1000/year")
    limiter.attempt("k", "1/hour")
    charges = limiter.peek("k", ["1/hour", "9/day"]).charges
    assert limiter._storage.decide(charges, True, 10**10).delay == 3600 * 10**6
    assert not any(limiter.peek(key, "1/minute") for key in "ab")


def test_keys_that_are_cleared_in_any_order_leave_the_rest_to_lapse(logs):
    clock = Clock()
    limiter, keys = bounded(1000, clock), [str(number) for number in range(200)]
    for key in keys:
        limiter.attempt(key, "1/minute")
    for key in random.Random(0).sample(keys, 120):
        limiter.clear(key)
    assert sum(not limiter.peek(key, "1/minute") for key in keys) == 80
    clock.advance(120)
    limiter.peek("k", "1/minute")
    assert len(limiter._storage) == 0
