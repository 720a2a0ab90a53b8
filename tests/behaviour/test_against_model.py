"""Random histories: each storage against the reference model, and Lua against Python."""

from itertools import count

from hypothesis import given, settings
from hypothesis import strategies as st

from paceline import Limiter, Rule
from paceline._rate import MAX_WINDOW
from tests.support.clock import START, Clock
from tests.support.model import BucketModel, WindowModel

WINDOWS = st.sampled_from([1000, 999_983, 60 * 10**6]) | st.integers(1000, MAX_WINDOW // 40)
keys = (f"key {number}" for number in count())


@st.composite
def rules_with_models(draw):
    window = draw(WINDOWS)
    if draw(st.booleans()):
        amount = draw(st.integers(1, 12) | st.integers(1, 10**6))
        keywords, model = {"algorithm": "sliding_window"}, WindowModel(amount, window)
    else:
        amount = draw(st.integers(1, 12) | st.integers(1, 10**12))
        burst = draw(st.none() | st.integers(1, min(3 * amount, 10**12)))
        keywords, model = {"burst": burst}, BucketModel(amount, window, burst)
    rate = f"{amount}/{window // 10**6}.{window % 10**6:06}s"
    return rate, keywords, model, window


def up_to(most):
    """Small numbers, or a share of the largest that could matter."""
    return st.integers(0, 3) | st.integers(0, most // 4) | st.integers(0, most + 1) | st.just(most)


@settings(max_examples=40)
@given(stack=st.lists(rules_with_models(), min_size=1, max_size=3), data=st.data())
def test_storage_agrees_with_the_model(limiter, clock, stack, data):
    key = next(keys)
    clock.advance(microseconds=START - clock.microseconds)
    rules = [Rule(rate, name=f"n{i}", **keywords) for i, (rate, keywords, _, _) in enumerate(stack)]
    models = [model for _, _, model, _ in stack]
    for _ in range(15):
        elapsed = data.draw(up_to(min(window for *_, window in stack)))
        cost = data.draw(up_to(min(model.capacity for model in models)))
        clock.advance(microseconds=elapsed)
        for model in models:
            model.advance(elapsed)
        wait = max(model.wait(cost) for model in models)
        if not wait and cost:
            for model in models:
                model.spend(cost)

        decision = limiter.attempt(key, rules, cost=cost)
        assert (decision.allowed, decision.retry_after) == (not wait, wait / 10**6)
        assert [tuple(standing[1:]) for standing in decision.standings] == [
            (model.remaining(), model.wait(model.capacity)) for model in models
        ]


@settings(max_examples=100)
@given(window=WINDOWS, shadow=st.booleans(), locks=st.booleans(), data=st.data())
def test_lua_agrees_with_python(any_redis, algorithm, window, shadow, locks, data):
    """Also where the model is silent: settling, booking, changed amounts, a clock set back."""
    key, clock = next(keys), Clock(any_redis.admin)
    config = {"resilience": {"enabled": False}, "storage": {"timeout": 20}}
    twins = [Limiter(url, config=config, clock=clock) for url in ("memory://", any_redis.url)]
    twins[0]._storage._table.sweep_at = float("inf")  # as Redis forgets nothing here either
    most = data.draw(st.sampled_from([6, 40, 10**12 if algorithm == "token_bucket" else 10**6]))
    shape = {"window_seconds": window / 10**6, "algorithm": algorithm}
    extras = {"shadow": shadow, "lockout": window / 10**6 if locks else None}
    amount, made = most, []
    for _ in range(20):
        action = data.draw(st.sampled_from([*["try"] * 4, "peek", "book", "settle", "cut", "back"]))
        back = action == "back" and not locks
        elapsed = data.draw(up_to(window * 2 if back else window // 3))
        clock.advance(microseconds=-elapsed if back else elapsed)
        if action == "cut":
            amount = data.draw(up_to(most - 1))
        cost = data.draw(up_to(amount))
        rules = [
            Rule(max_attempts=amount, name="n", **shape, **extras),
            Rule(max_attempts=most, **shape),
        ]
        if action == "settle" and made:
            pair = made.pop(data.draw(st.integers(0, len(made) - 1)))
            decisions = [twin.settle(d, cost=cost) for twin, d in zip(twins, pair, strict=True)]
        else:
            charges, _ = twins[0]._planner.key_charges(key, rules, cost)
            patience = window if action == "book" else 0
            decisions = [
                twin._storage.decide(charges, action != "peek", patience) for twin in twins
            ]
            if action != "peek":
                made.append(decisions)
        python, lua = ((d.allowed, d.now, d.delay, [*map(tuple, d.standings)]) for d in decisions)
        assert lua == python
    twins[1].close()
