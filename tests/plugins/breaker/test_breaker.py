import asyncio
import math

import pytest

from paceline import ConfigError, Limiter, Request, Rule, StorageError
from tests.support.calls import at_once
from tests.support.clock import Clock


class Flaky:
    """A storage that fails on demand."""

    can_fail = True

    def __init__(self, clock):
        self.down = True
        self.calls = 0
        inner = Limiter("memory://", clock=clock)._storage
        self.close, self.aclose = inner.close, inner.aclose
        for name in "decide", "settle", "clear":
            setattr(self, name, self._failing(getattr(inner, name)))
            setattr(self, f"a{name}", self._yielding(getattr(self, name)))

    def _failing(self, call):
        def failing(*arguments):
            self.calls += 1
            if self.down:
                raise StorageError("down")
            return call(*arguments)

        return failing

    def _yielding(self, call):
        async def yielding(*arguments):
            await asyncio.sleep(0)
            return call(*arguments)

        return yielding


pytestmark = pytest.mark.usefixtures("logs")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def storage(clock):
    return Flaky(clock)


@pytest.fixture
def guarded(storage, clock, limiter_on):
    return lambda **resilience: limiter_on(storage, clock, resilience=resilience)


@pytest.mark.parametrize(
    ("resilience", "on_failure", "admitted"),
    [
        ({}, {}, 2),
        ({"fallback": "None"}, {}, 5),
        ({"fallback": "null"}, {}, 5),
        ({"fail_open": "false"}, {}, 0),
        ({}, {"on_failure": "Fail-Closed"}, 0),
        ({"fail_open": False}, {"on_failure": "open"}, 5),
        ({"fallback": "none"}, {"on_failure": "fallback"}, 2),
    ],
)
def test_failure_modes(guarded, calling, resilience, on_failure, admitted):
    limiter = calling(guarded(**resilience))
    decisions = [limiter.attempt("k", Rule("2/day", **on_failure)) for _ in range(5)]
    assert sum(map(bool, decisions)) == admitted
    assert all(decision.degraded for decision in decisions)


def test_a_closed_rule_refuses_until_the_next_probe_and_spends_nothing(guarded, clock):
    limiter = guarded(circuit_threshold=1, closed_status=503)
    rules = ["2/day", Rule("9/day", on_failure="closed")]
    assert limiter.attempt("k", rules).retry_after == 30
    clock.advance(10)
    refusal = limiter.attempt("k", rules)
    assert (refusal.retry_after, refusal.refusal_status) == (20, 503)
    assert limiter.attempt("k", rules, cost=10).retry_after == math.inf
    assert limiter.attempt("k", "2/day").remaining == 1


def test_the_circuit_opens_probes_and_closes_and_logs_each_change_once(
    guarded, storage, clock, calling, logs
):
    limiter = calling(guarded())

    def calls_made_by(requests):
        before = storage.calls
        for _ in range(requests):
            limiter.attempt("k", "1000/day")
        return storage.calls - before

    assert calls_made_by(10) == 3
    clock.advance(30, microseconds=-1)
    assert calls_made_by(10) == 0
    clock.advance(microseconds=1)
    assert calls_made_by(10) == 1
    storage.down = False
    clock.advance(30)
    assert calls_made_by(10) == 10
    assert [entry["event"].partition(":")[0] for entry in logs] == [
        "a storage call failed",
        *["circuit open", "circuit half-open"] * 2,
        "circuit closed",
    ]


def test_scattered_failures_do_not_open_the_circuit(guarded, storage):
    limiter = guarded()
    for storage.down in [True, True, False] * 4:
        assert limiter.attempt("k", "1000/day").degraded is storage.down


def test_one_probe_goes_out_at_a_time(guarded, storage, clock):
    limiter = guarded(circuit_threshold=1)
    limiter.attempt("k", "99/day")
    clock.advance(30)
    storage.down = False
    decisions = asyncio.run(at_once(limiter, 20, "99/day"))
    assert [decision.degraded for decision in decisions] == [False] + [True] * 19


def test_a_cancelled_probe_makes_way_for_the_next(guarded, storage, clock):
    limiter = guarded(circuit_threshold=1)
    limiter.attempt("k", "99/day")
    clock.advance(30)
    storage.down = False

    async def cancel_a_probe():
        probe = asyncio.create_task(limiter.aio.attempt("k", "99/day"))
        await asyncio.sleep(0)
        probe.cancel()
        with pytest.raises(asyncio.CancelledError):
            await probe

    asyncio.run(cancel_a_probe())
    assert not limiter.attempt("k", "99/day").degraded


@pytest.mark.parametrize("keyword", ["by", "cost", "when"])
def test_a_bug_in_a_callback_is_raised_and_is_no_outage(guarded, storage, calling, logs, keyword):
    storage.down = False
    limiter = calling(guarded(circuit_threshold=1))
    with pytest.raises(ZeroDivisionError):
        limiter.check(Request(), Rule("1/s", name="n", **{keyword: lambda request: 1 / 0}))
    assert not limiter.attempt("k", "1/s").degraded
    assert logs == []


def test_clear_says_that_it_failed_and_still_clears_the_fallback(guarded, calling):
    limiter = calling(guarded())
    limiter.attempt("k", "1/day")
    assert limiter.clear("k") is False
    assert limiter.attempt("k", "1/day")


def test_a_degraded_charge_is_refunded_where_it_was_made(guarded, storage, calling):
    limiter = calling(guarded())
    degraded = limiter.attempt("k", "5/day")
    storage.down = False
    limiter.attempt("k", "5/day")
    assert limiter.settle(degraded, cost=0).remaining == 5
    assert limiter.peek("k", "5/day", cost=0).remaining == 4


def test_an_unknown_mode_is_an_error(guarded):
    with pytest.raises(ConfigError, match="Did you mean 'closed'"):
        guarded().attempt("k", Rule("1/s", on_failure="close"))


def test_workers_that_share_a_fallback_file_keep_the_limit(guarded, calling, tmp_path):
    workers = [calling(guarded(fallback=f"sqlite:///{tmp_path}/fallback.db")) for _ in range(3)]
    decisions = [worker.attempt("k", "10/day") for worker in workers * 5]
    assert sum(map(bool, decisions)) == 10
    assert workers[0].settle(decisions[0], cost=0).remaining == 1


@pytest.mark.parametrize(("rate", "admitted"), [("10/day", 3), ("12/day", 4), ("2/day", 1)])
def test_each_takes_its_share_of_the_fallback(guarded, rate, admitted):
    limiter = guarded(fallback_shares=3)
    decisions = [limiter.attempt("k", rate) for _ in range(12)]
    assert sum(map(bool, decisions)) == admitted
    assert decisions[0].remaining == admitted - 1
    limiter.settle(decisions[0], cost=0)
    assert limiter.attempt("k", rate)


def test_a_fallback_that_is_down_too_leaves_it_to_memory(guarded, calling, unstarted_redis):
    limiter = calling(guarded(fallback=unstarted_redis.url))
    assert [bool(limiter.attempt("k", "2/day")) for _ in range(5)] == [True] * 2 + [False] * 3


def test_a_wrong_fallback_is_an_error_at_start_up(guarded):
    with pytest.raises(ConfigError, match=r"resilience\.fallback: unknown storage 'memroy'"):
        guarded(fallback="memroy")


def test_a_shadow_refuses_nobody_even_when_failing_closed(guarded):
    assert guarded(fail_open=False).attempt("k", Rule("9/day", shadow=True))


def test_settling_in_an_outage_leaves_the_estimate(guarded, storage, calling):
    limiter, storage.down = calling(guarded()), False
    estimate, storage.down = limiter.attempt("k", "9/day", cost=5), True
    after = limiter.settle(estimate, cost=1)
    assert (after.remaining, after.degraded) == (4, True)
