from datetime import datetime

import pytest

from paceline import RateLimited, Rule
from tests.support.servers import wait_until

TWO_AT_ONCE = Rule("2/minute", algorithm="concurrency")


@pytest.mark.parametrize(
    ("period", "zone", "now", "reset"),
    [
        ("day", None, "2027-01-20T23:59:59Z", "2027-01-21T00:00Z"),
        ("day", "Europe/Paris", "2027-03-28T00:00+01", "2027-03-29T00:00+02"),
        ("day", "europe/paris", "2027-10-31T00:00+02", "2027-11-01T00:00+01"),
        ("day", "America/Santiago", "2024-09-07T12:00-04", "2024-09-08T01:00-03"),  # no midnight
        ("day", "America/Havana", "2024-11-03T00:30-04", "2024-11-04T00:00-05"),  # two of them
        ("week", "Asia/Kathmandu", "2027-01-24T23:00+05:45", "2027-01-25T00:00+05:45"),
        ("month", "Europe/Paris", "2027-10-01T00:00+02", "2027-11-01T00:00+01"),
        ("month", "Pacific/Auckland", "2028-02-10T00:00Z", "2028-03-01T00:00+13"),
        ("3 months", None, "2027-11-15T00:00Z", "2028-01-01T00:00Z"),
        ("year", "America/New York", "2028-01-01T03:00Z", "2028-01-01T00:00-05"),
    ],
)
def test_a_calendar_resets_at_local_midnight(limiter, clock, period, zone, now, reset):
    rule = Rule(f"1/{period}", algorithm="calendar", **{"timezone": zone} if zone else {})
    now, reset = datetime.fromisoformat(now), datetime.fromisoformat(reset)
    clock.advance(now.timestamp() - clock.microseconds / 10**6)
    assert limiter.attempt("k", rule).windows[0].reset == reset
    clock.advance((reset - now).total_seconds(), microseconds=-1)
    assert limiter.attempt("k", rule).retry_after == 1e-6
    clock.advance(microseconds=1)
    assert [bool(limiter.attempt("k", rule)) for _ in range(2)] == [True, False]


def test_a_place_is_held_for_a_block_however_it_ends(limiter):
    with limiter.hold("k", TWO_AT_ONCE) as first:
        with pytest.raises(ZeroDivisionError), limiter.hold("k", TWO_AT_ONCE):
            1 / 0  # noqa: B018
        with limiter.hold("k", TWO_AT_ONCE) as second:
            with pytest.raises(RateLimited) as refusal, limiter.hold("k", TWO_AT_ONCE):
                pytest.fail("the body ran")
            assert refusal.value.decision.retry_after == 1
    assert (first.remaining, second.remaining) == (1, 0)
    assert limiter.peek("k", TWO_AT_ONCE, cost=0).remaining == 2


def test_the_end_of_a_hold_hands_back_no_other_rule(limiter):
    with limiter.hold("k", [TWO_AT_ONCE, "5/day"], cost=2):
        pass
    after = limiter.peek("k", [TWO_AT_ONCE, "5/day"], cost=0)
    assert [window.remaining for window in after.windows] == [2, 3]


def test_a_dead_holders_place_lapses_and_is_not_freed_twice(limiter, clock):
    dead = limiter.attempt("k", TWO_AT_ONCE)
    clock.advance(30)
    limiter.attempt("k", TWO_AT_ONCE)
    clock.advance(30, microseconds=-1)
    assert not limiter.attempt("k", TWO_AT_ONCE)
    clock.advance(microseconds=1)
    assert limiter.attempt("k", TWO_AT_ONCE)
    assert limiter.settle(dead, cost=0).remaining == 0


def test_a_live_holder_outlasts_its_lease(limiter, clock):
    rule = Rule("1/60ms", algorithm="concurrency")
    with limiter.hold("k", rule):
        for _ in range(3):
            clock.advance(0.05)
            wait_until(lambda: limiter.peek("k", rule).reset_after == 0.06)
        assert not limiter.attempt("k", rule)
    assert limiter.attempt("k", rule)


@pytest.mark.parametrize("name", [None, "n"])
def test_settling_a_cost_leaks_no_place(limiter, name):
    place = Rule("1/hour", algorithm="concurrency", name="n")
    with limiter.hold("k", place) as decision:
        limiter.settle(decision, cost=5000, name=name)
    assert limiter.attempt("k", place)


def test_a_lockout_evicts_no_live_holder(limiter, clock):
    rule = Rule("1/60ms", algorithm="concurrency", lockout=0.08)
    with limiter.hold("k", rule):
        assert limiter.attempt("k", rule).retry_after == 0.08
        clock.advance(0.05)
        wait_until(lambda: limiter.peek("k", rule, cost=0).reset_after == 0.06)
        clock.advance(0.04)
        assert not limiter.attempt("k", rule)
