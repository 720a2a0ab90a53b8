"""What every storage must do. It may keep its own clock, so time here really passes."""

import asyncio
import math
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import ClassVar

import pytest

from paceline import Decision, Limiter, Request, Rule


class StorageSuite:
    """Supply a fixture named `storage`: a URL or a storage object."""

    plugins: ClassVar[Sequence[object]] = ()
    """Any that are not installed."""

    @pytest.fixture
    def limiter(self, storage: object) -> Iterator[Limiter]:
        # With a breaker, a broken storage could hide behind the fallback.
        config: dict[str, object] = {"storage": {"timeout": 20}}
        if "breaker" in Limiter("memory://").context.storage_wrappers:
            config["resilience"] = {"enabled": False}
        with closing(Limiter(storage, config=config, plugins=self.plugins)) as limiter:
            yield limiter

    @pytest.fixture
    def key(self) -> str:
        return uuid.uuid4().hex

    @pytest.fixture(params=["token_bucket", "sliding_window"])
    def three(self, request: pytest.FixtureRequest) -> Rule:
        return Rule("3/year", algorithm=request.param)

    def test_it_counts_down_and_refuses(self, limiter: Limiter, key: str, three: Rule) -> None:
        decisions = [limiter.attempt(key, three) for _ in range(4)]
        assert [(d.allowed, d.remaining) for d in decisions] == [(1, 2), (1, 1), (1, 0), (0, 0)]
        assert 0 < decisions[-1].retry_after <= decisions[-1].reset_after
        assert limiter.attempt(key, three, cost=4).retry_after == math.inf

    def test_a_look_spends_nothing(self, limiter: Limiter, key: str, three: Rule) -> None:
        assert [limiter.peek(key, three).remaining for _ in range(2)] == [2, 2]

    def test_a_refusal_spends_nothing(self, limiter: Limiter, key: str) -> None:
        rules = [Rule("9/year", by="route"), Rule("1/year", by="user")]
        decisions = [limiter.check(Request(route=key, user=key), rules) for _ in range(3)]
        assert [window.remaining for window in decisions[-1].windows] == [8, 0]

    def test_threads_and_tasks_are_exact(self, limiter: Limiter, key: str) -> None:
        async def in_tasks() -> list[Decision]:
            return await asyncio.gather(*(limiter.aio.attempt(key, "50/year") for _ in range(40)))

        with ThreadPoolExecutor(8) as pool:
            threaded = pool.map(lambda _: limiter.attempt(key, "50/year"), range(40))
            decisions = [*asyncio.run(in_tasks()), *threaded]
        assert sorted(d.remaining or 0 for d in decisions if d) == list(range(50))

    def test_any_text_is_a_key_of_its_own(self, limiter: Limiter, key: str) -> None:
        keys = [key + text for text in ("", "a", "A", "{", "}", "\n", "\0", "\ud800", "x" * 2**20)]
        assert [bool(limiter.attempt(k, "1/year")) for k in keys * 2] == [True] * 9 + [False] * 9

    def test_clear_forgets_one_key(self, limiter: Limiter, key: str, three: Rule) -> None:
        for each in key, f"{key}1", f"{key}2":
            limiter.attempt(each, [three, "5/year"], cost=3)
        assert limiter.clear(key)
        assert asyncio.run(limiter.aio.clear(f"{key}1"))
        verdicts = [limiter.attempt(f"{key}{n}", [three, "5/year"], cost=3) for n in ("", 1, 2)]
        assert [bool(verdict) for verdict in verdicts] == [True, True, False]

    def test_it_settles(self, limiter: Limiter, key: str, three: Rule) -> None:
        first, second = limiter.attempt(key, three), limiter.attempt(key, three, cost=2)
        assert limiter.settle(second, cost=0).remaining == 2
        assert asyncio.run(limiter.aio.settle(first, cost=3)).remaining == 0

    def test_a_shadow_refuses_nobody(self, limiter: Limiter, key: str, three: Rule) -> None:
        decision = limiter.attempt(key, [Rule("0/year", shadow=True), three])
        assert (decision.allowed, len(decision.shadow_refusals)) == (True, 1)
        assert limiter.peek(key, three, cost=0).remaining == 2

    def test_a_lockout_is_kept(self, limiter: Limiter, key: str) -> None:
        decisions = [limiter.attempt(key, Rule("1/hour", lockout="1 day")) for _ in range(3)]
        assert 86_000 < decisions[2].retry_after <= decisions[1].retry_after == 86_400

    def test_a_patient_caller_is_booked(self, limiter: Limiter, key: str) -> None:
        first, second = (limiter.wait(key, "1/200ms", timeout=5) for _ in range(2))
        assert second.allowed
        assert second.now - first.now >= 200_000

    def test_it_opens_again_after_a_close(self, limiter: Limiter, key: str, three: Rule) -> None:
        limiter.attempt(key, three)
        limiter.close()
        asyncio.run(limiter.aio.close())
        assert limiter.attempt(key, three).remaining == 1
