import asyncio

import pytest

from paceline import ConfigError, Request, Rule


@pytest.fixture(params=["sync function", "async function"])
def written(request):
    def suspending(function):
        async def coroutine(argument):
            await asyncio.sleep(0)
            return function(argument)

        return coroutine

    return suspending if request.param == "async function" else lambda function: function


@pytest.mark.parametrize("by_name", [False, True])
def test_an_upgrade_keeps_what_was_spent(limiter, written, by_name):
    tiers = {"free": Rule("2/day", by="user"), "pro": [Rule("10/day", by="user")], "staff": None}
    if by_name:
        for name in "free", "pro":
            limiter.define(name, tiers[name])
            tiers[name] = name
    limiter.define("api", written(lambda request: tiers[request.headers["tier"]]))

    def call(tier):
        return limiter.check(Request(user="ada", headers={"Tier": tier}), "api")

    assert [bool(call("free")) for _ in range(3)] == [True, True, False]
    upgraded = call("pro")
    assert (upgraded.remaining, upgraded.windows[0].name) == (7, "api")
    assert (call("staff").allowed, call("staff").limit) == (True, None)


def test_keys_costs_and_conditions_may_be_async(limiter, written):
    rule = Rule(
        "10/day",
        name="n",
        by=written(lambda request: request.path[:2]),
        cost=written(lambda request: len(request.path)),
        when=written(lambda request: request.path != "/a/"),
    )
    decisions = [limiter.check(Request(path=path), rule) for path in ("/a", "/b", "/a/", "/abc")]
    assert [decision.remaining for decision in decisions] == [8, 8, None, 4]


def test_a_plan_needs_a_request(limiter):
    limiter.define("api", lambda request: "1/s")
    with pytest.raises(ConfigError, match="needs a request"):
        limiter.attempt("k", "api")
