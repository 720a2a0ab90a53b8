"""What is sent to Redis, and what is left there."""

import asyncio
import re
import time

import pytest

from paceline import Request, Rule, StorageError
from tests.support.calls import at_once
from tests.support.clock import Clock
from tests.support.servers import wait_until

LOG = Rule("3/minute", algorithm="sliding_window")
STACK = [Rule("5/second", by="global"), Rule("9/day", by="user"), LOG]
UNGUARDED = {"enabled": False}


def test_a_stack_of_rules_is_one_call(real_redis, limiter_on, calling):
    limiter = calling(limiter_on(real_redis.url))
    verdicts = [limiter.check(Request(peer="192.0.2.1", user="ada"), STACK) for _ in range(4)]
    assert [verdict.remaining for verdict in verdicts] == [2, 1, 0, 0]
    assert real_redis.script_calls() == 4


def test_building_a_limiter_opens_no_connection(real_redis, limiter_on):
    before = real_redis.admin.info()["total_connections_received"]
    limiter_on(real_redis.url)
    assert real_redis.admin.info()["total_connections_received"] == before


def test_time_is_that_of_redis(any_redis, limiter_on):
    decision = limiter_on(any_redis.url, Clock()).attempt("k", "1/minute")
    assert decision.windows[0].reset.timestamp() == pytest.approx(time.time() + 60, abs=20)


def test_keys_carry_the_prefix_and_version_and_expire(any_redis, limiter_on):
    limiter = limiter_on(any_redis.url, storage={"prefix": "shop:"})
    limiter.check(Request(peer="192.0.2.1", user="}" * 2**20), STACK[1:])
    keys = any_redis.admin.keys()
    assert all(re.fullmatch(rb"shop:1:\{[\w+/]{20}\}(:[\w+/]{10})?", key) for key in keys)
    lives = sorted(map(any_redis.admin.ttl, keys))
    assert lives == pytest.approx([60, 60, 9600], abs=20)


def test_a_short_rule_never_shortens_the_life_of_a_long_one(any_redis, limiter_on):
    limiter = limiter_on(any_redis.url)
    limiter.attempt("k", "1/day")
    limiter.attempt("k", "1/second")
    assert any_redis.admin.ttl(*any_redis.admin.keys()) > 86_000


def test_looking_and_being_refused_at_once_store_nothing(any_redis, limiter_on):
    limiter = limiter_on(any_redis.url, resilience=UNGUARDED)
    limiter.peek("k", STACK)
    limiter.attempt("k", STACK, cost=4)
    assert any_redis.admin.keys() == []


def test_clear_needs_no_knowledge_of_the_rules_and_no_scan(real_redis, limiter_on, calling):
    limiter_on(real_redis.url).attempt("k", STACK)
    assert calling(limiter_on(real_redis.url)).clear("k")
    assert real_redis.calls("scan", "keys") == 0
    assert real_redis.admin.dbsize() == 0


def test_a_log_has_one_entry_for_a_charge_of_any_cost(real_redis, limiter_on):
    limiter_on(real_redis.url).attempt(
        "k", Rule("1000000/day", algorithm=LOG.algorithm), cost=10**6
    )
    assert real_redis.admin.zcard(*real_redis.admin.keys("*}:*")) == 1


def test_a_busy_record_sheds_the_rules_that_it_no_longer_meets(real_redis, limiter_on):
    limiter = limiter_on(real_redis.url)
    limiter.attempt("k", "1/day")
    for amount in range(1, 500):
        limiter.attempt("k", f"{amount}/ms")
    assert real_redis.admin.hlen(*real_redis.admin.keys()) <= 64
    assert not limiter.attempt("k", "1/day")


def overwrite_fields(admin, key, value):
    if admin.type(key) == b"hash":
        admin.hset(key, mapping=dict.fromkeys(admin.hkeys(key), value))


DAMAGE = {
    "lost expiry": lambda admin, key: admin.persist(key),
    "wrong type": lambda admin, key: admin.set(key, "junk"),
    "junk state": lambda admin, key: overwrite_fields(admin, key, "junk"),
    "huge state": lambda admin, key: overwrite_fields(admin, key, f"{10**30} 1"),
    "log of the wrong type": lambda admin, key: b"}:" in key and admin.set(key, "junk"),
    "junk in the log": lambda admin, key: b"}:" in key and admin.zadd(key, {"x": float("inf")}),
    "lost log": lambda admin, key: b"}:" in key and admin.delete(key),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_caller_recovers_from_damaged_state(real_redis, limiter_on, damage):
    limiter, admin = limiter_on(real_redis.url, resilience=UNGUARDED), real_redis.admin
    rules = ["1/300ms", Rule("1/300ms", algorithm="sliding_window")]
    limiter.attempt("k", rules)
    for key in admin.keys("*"):
        DAMAGE[damage](admin, key)
    assert limiter.attempt("k", rules).retry_after <= 0.3
    wait_until(lambda: limiter.attempt("k", rules))
    wait_until(lambda: admin.dbsize() == 0)


def test_concurrent_calls_share_round_trips_in_bounded_batches(real_redis, limiter_on):
    decisions = asyncio.run(at_once(limiter_on(real_redis.url), 640, "640/year"))
    assert sorted(decision.remaining for decision in decisions) == list(range(640))
    assert real_redis.script_calls() == 640 / 32


def test_one_bad_entry_of_a_batch_fails_alone(real_redis, limiter_on):
    limiter = limiter_on(real_redis.url, resilience=UNGUARDED)
    real_redis.admin.execute_command("ACL", "SETUSER", "default", "-zadd")

    async def both():
        calls = limiter.aio.attempt("bad", LOG), limiter.aio.attempt("good", "2/day")
        return await asyncio.gather(*calls, return_exceptions=True)

    bad, good = asyncio.run(both())
    assert isinstance(bad, StorageError)
    assert good.remaining == 1
