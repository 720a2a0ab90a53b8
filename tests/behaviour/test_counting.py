import math
from datetime import UTC, datetime

import pytest

from paceline import Request, Rule, Window


def windows_until_whole(algorithm):
    """A sliding counter still feels a period's charges throughout the next."""
    return 2 if algorithm == "sliding_counter" else 1


def admitted(limiter, rules, times, key="k"):
    return sum(limiter.attempt(key, rules).allowed for _ in range(times))


def test_counts_down_then_refuses(limiter, rule, algorithm):
    decisions = [limiter.attempt("k", rule("3/minute")) for _ in range(4)]
    assert [(bool(d), d.exceeded, d.limit, d.remaining, d.degraded) for d in decisions] == [
        (True, False, 3, 2, False),
        (True, False, 3, 1, False),
        (True, False, 3, 0, False),
        (False, True, 3, 0, False),
    ]
    assert decisions[2].retry_after == 0
    assert decisions[3].reset_after == 60 * windows_until_whole(algorithm)
    reset = datetime(2027, 1, 16, 0, windows_until_whole(algorithm), tzinfo=UTC)
    assert decisions[3].windows == [Window(limit=3, window_seconds=60, remaining=0, reset=reset)]


def test_peek_answers_as_attempt_would_and_spends_nothing(limiter, rule, clock):
    for _ in range(3):
        peeked = [repr(limiter.peek("k", rule("2/minute"))) for _ in range(2)]
        assert peeked == [repr(limiter.attempt("k", rule("2/minute")))] * 2
        clock.advance(1)


def test_clear_forgets_every_rule_of_one_key(limiter, rule):
    rules = [rule("1/minute"), Rule("1/day"), Rule("1/hour", algorithm="sliding_window")]
    assert limiter.attempt("a", rules)
    assert limiter.attempt("ab", rules)
    assert limiter.clear("a") is True
    assert limiter.clear("never seen") is True
    assert limiter.attempt("a", rules)
    assert not limiter.attempt("ab", rules)


@pytest.mark.parametrize("order", [1, -1])
def test_a_refusal_spends_nothing_from_rules_on_other_keys(limiter, rule, order):
    rules = [rule("10/minute", by="header:team"), rule("2/hour", by="user")][::order]
    ada, bob = (Request(user=name, headers={"Team": "red"}) for name in ("ada", "bob"))
    decisions = [limiter.check(ada, rules) for _ in range(10)]
    assert sum(map(bool, decisions)) == 2
    assert [window.remaining for window in decisions[-1].windows][::order] == [8, 0]
    assert [window.remaining for window in limiter.check(bob, rules).windows][::order] == [7, 1]


@pytest.mark.parametrize("cost", [11, 50, 10**400])
def test_a_cost_that_can_never_fit(limiter, rule, cost):
    never = limiter.attempt("k", rule("10/minute"), cost=cost)
    assert (never.allowed, never.retry_after, never.remaining) == (False, math.inf, 10)
    assert limiter.attempt("k", rule("10/minute"), cost=10).remaining == 0


def test_a_cost_of_zero_only_looks(limiter, rule):
    assert limiter.attempt("k", rule("1/minute"), cost=0).remaining == 1
    assert limiter.attempt("k", rule("1/minute"))
    assert limiter.attempt("k", rule("1/minute"), cost=0)


def test_an_amount_of_zero_refuses_for_ever(limiter, rule):
    assert limiter.attempt("k", rule("0/minute")).retry_after == math.inf


@pytest.mark.parametrize("rate", ["7/second", "3/1200ms", "11/day"])
def test_the_advertised_wait_is_exact(limiter, rule, clock, rate):
    while limiter.attempt("k", rule(rate), cost=2):
        clock.advance(microseconds=137)
    clock.advance(limiter.attempt("k", rule(rate), cost=2).retry_after, microseconds=-1)
    assert not limiter.attempt("k", rule(rate), cost=2)
    clock.advance(microseconds=1)
    assert limiter.attempt("k", rule(rate), cost=2)


def test_the_tightest_rule_speaks_for_the_stack(limiter, rule, algorithm):
    first = limiter.attempt("k", [rule("100/minute"), rule("1/day")])
    assert (first.limit, first.remaining) == (1, 0)
    spent = [rule("1/minute"), rule("1/hour"), rule("1/second")]
    limiter.attempt("k", spent)
    assert limiter.attempt("k", spent).retry_after == 3600 * windows_until_whole(algorithm)


def test_a_named_rule_keeps_what_was_spent_when_its_amount_changes(limiter, rule, clock, algorithm):
    limiter.define("api", rule("10/minute"))
    assert admitted(limiter, "api", 8) == 8
    limiter.define("api", rule("20/minute"))
    assert limiter.peek("k", "api", cost=0).remaining == 12
    limiter.define("api", rule("5/minute"))
    refusal = limiter.attempt("k", "api")
    assert refusal.remaining == 0
    assert refusal.retry_after == {"token_bucket": 48, "sliding_counter": 90}.get(algorithm, 60)
    clock.advance(refusal.retry_after)
    assert limiter.attempt("k", "api")


def test_a_rule_given_twice_is_charged_once(limiter, rule):
    assert limiter.attempt("k", [rule("5/minute"), rule("5/60s", cost=2)]).remaining == 3
    twins = [rule("9/minute", name="n"), rule("2/minute", name="n")]
    assert admitted(limiter, twins, 5) == 2


@pytest.mark.parametrize("amount", [3, 7, 13])
def test_a_burst_admits_exactly_the_amount(limiter, rule, clock, amount, algorithm):
    for _ in range(2):
        assert admitted(limiter, rule(f"{amount}/second"), amount + 2) == amount
        clock.advance(windows_until_whole(algorithm))


def test_frequent_polling_loses_no_refill(limiter, clock):
    total = admitted(limiter, "7/second", 7)
    for _ in range(100):
        clock.advance(0.03)
        total += admitted(limiter, "7/second", 1)
    assert total == 7 + 3 * 7


def test_a_small_step_back_of_the_clock_invents_and_loses_nothing(limiter, rule, clock, algorithm):
    whole = 60 * windows_until_whole(algorithm)
    assert admitted(limiter, rule("2/minute"), 1) == 1
    clock.advance(-20)
    assert admitted(limiter, rule("2/minute"), 3) == 1
    assert limiter.attempt("k", rule("2/minute")).reset_after == 20 + whole
    clock.advance(20)
    assert admitted(limiter, rule("2/minute"), 1) == 0
    clock.advance(whole)
    assert admitted(limiter, rule("2/minute"), 3) == 2


def test_a_large_step_back_of_the_clock_costs_at_most_a_window(limiter, rule, clock, algorithm):
    whole = 60 * windows_until_whole(algorithm)
    assert admitted(limiter, rule("2/minute"), 2) == 2
    clock.advance(-86_400)
    assert limiter.attempt("k", rule("2/minute"), cost=2).retry_after == whole
    clock.advance(whole)
    assert admitted(limiter, rule("2/minute"), 3) == 2


def test_burst_is_the_whole_capacity(limiter, clock):
    rule = Rule("1/second", burst=5)
    assert admitted(limiter, rule, 7) == 5
    clock.advance(2)
    assert admitted(limiter, rule, 7) == 2
    assert limiter.attempt("k", rule).limit == 5


def test_the_largest_bucket_is_exact(limiter, clock):
    rule = Rule(f"{10**12 - 1}/10 years")
    assert limiter.attempt("k", rule, cost=10**12 - 1).reset_after == 3650 * 86_400
    clock.advance(365 * 86_400)
    assert limiter.peek("k", rule, cost=0).remaining == 99_999_999_999


def test_a_sliding_window_frees_each_charge_one_window_later(limiter, clock):
    rule = Rule("10/minute", algorithm="sliding_window")
    for cost in 1, 2, 3, 4:
        limiter.attempt("k", rule, cost=cost)
        clock.advance(10)
    waits = [limiter.attempt("k", rule, cost=cost).retry_after for cost in range(1, 11)]
    assert waits == [20, 30, 30, 40, 40, 40, 50, 50, 50, 50]


def test_any_text_is_a_key_of_its_own(limiter, rule):
    long = "x" * 2**20
    keys = ["", "a", "A", "a:b", "{a}", "}", "a\n", "\ud800", "\udc00", "?", "\0", long, long + "y"]
    assert all(limiter.attempt(key, rule("1/day")) for key in keys)
    assert not any(limiter.attempt(key, rule("1/day")) for key in keys)
