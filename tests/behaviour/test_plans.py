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


@pytest.mark.parametrize("through", ["llm", "plan"])
def test_two_rules_of_one_limiter_with_one_window_stay_two(limiter, through):
    limiter.define("llm", [Rule("60/minute"), Rule("100000/minute", cost=4000)])
    limiter.define("plan", lambda request: "llm")
    decision = limiter.settle(
        limiter.check(Request(peer="192.0.2.1"), through), cost=5, name=through
    )
    assert [(window.name, window.remaining) for window in decision.windows] == [
        (through, 59),
        (f"{through}#2", 99_995),
    ]


def test_rules_of_one_limiter_for_other_methods_or_keys_stay_apart(limiter):
    by_path, by_method = (lambda request: "same"), (lambda request: "same")
    limiter.define("a", [Rule("9/day", methods="GET"), Rule("1/day", methods="POST")])
    limiter.define("b", [Rule("9/day", by=by_path), Rule("9/day", by=by_method)])
    assert all(limiter.check(Request(peer="192.0.2.1", method=m), "a") for m in ("GET", "POST"))
    assert len(limiter.check(Request(), "b").windows) == 2
