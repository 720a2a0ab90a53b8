import math

import pytest

from paceline import Request, Rule

pytestmark = pytest.mark.usefixtures("logs")


def test_a_lockout_lasts_as_stated_however_often_the_caller_tries(limiter, rule, clock):
    login = rule("2/minute", lockout="15m")
    assert [limiter.attempt("k", login).retry_after for _ in range(3)] == [0, 0, 900]
    clock.advance(600)
    refusal = limiter.attempt("k", login)
    assert (refusal.retry_after, refusal.reset_after, refusal.remaining) == (300, 300, 0)
    clock.advance(300, microseconds=-1)
    assert not limiter.attempt("k", login)
    clock.advance(microseconds=1)
    assert limiter.attempt("k", login).remaining == 1


def test_a_lockout_shorter_than_the_wait_does_not_move_the_promised_time(limiter, rule, clock):
    login = rule("1/hour", lockout=60)
    limiter.attempt("k", login)
    clock.advance(limiter.attempt("k", login).retry_after - 1)
    assert limiter.attempt("k", login).retry_after == 1
    clock.advance(1)
    assert limiter.attempt("k", login)


def test_clear_lifts_a_lockout(limiter, rule):
    login = rule("1/minute", lockout="1 day")
    assert [bool(limiter.attempt("k", login)) for _ in range(2)] == [True, False]
    limiter.clear("k")
    assert limiter.attempt("k", login)


def test_only_breaking_the_rule_itself_locks_a_caller_out(limiter, rule, clock):
    login = rule("2/minute", lockout="15m")
    assert limiter.attempt("k", login, cost=3).retry_after == math.inf
    assert not limiter.attempt("k", [login, "0/day"])
    limiter.attempt("k", login, cost=2)
    assert limiter.peek("k", login).retry_after == 900
    clock.advance(120)
    assert limiter.attempt("k", login)


def test_a_lockout_falls_with_a_charge_that_turns_out_not_to_count(limiter, rule):
    login, caller = rule("2/5m", lockout="15m", count_if=bool), Request(peer="192.0.2.1")
    good, _, refused = (limiter.check(caller, login) for _ in range(3))
    assert refused.retry_after == 900
    limiter.settle(good, cost=0)
    assert [limiter.check(caller, login).retry_after for _ in range(2)] == [0, 900]


def test_a_shadow_reports_and_neither_refuses_nor_shows(limiter, rule):
    rules = [rule("1/minute", shadow=True, name="trial"), rule("3/minute")]
    decisions = [limiter.attempt("k", rules) for _ in range(4)]
    assert [(bool(d), d.limit, d.remaining) for d in decisions] == [
        (True, 3, 2),
        (True, 3, 1),
        (True, 3, 0),
        (False, 3, 0),
    ]
    assert [[w.name for w in d.shadow_refusals] for d in decisions] == [[]] + [["trial"]] * 3
    assert [window.name for window in decisions[1].windows] == ["default"]


def test_a_shadow_counts_apart_from_its_real_twin_and_only_what_passes(limiter, rule):
    shadow = rule("2/minute", shadow=True)
    limiter.attempt("k", rule("2/minute"), cost=2)
    assert not limiter.attempt("k", [shadow, rule("2/minute")])
    alone = [limiter.attempt("k", shadow) for _ in range(3)]
    assert [(bool(d), d.limit, len(d.shadow_refusals)) for d in alone] == [
        (True, None, 0),
        (True, None, 0),
        (True, None, 1),
    ]


def test_a_shadow_that_refused_is_not_handed_anything_back(limiter):
    shadow = Rule("1/day", shadow=True)
    limiter.attempt("k", shadow)
    limiter.settle(limiter.attempt("k", shadow), cost=0)
    assert limiter.attempt("k", shadow).shadow_refusals
