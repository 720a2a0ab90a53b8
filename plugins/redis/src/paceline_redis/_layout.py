"""How charges become Redis keys and script arguments, and how an answer becomes a decision."""

import json
import time
from collections.abc import Sequence
from functools import lru_cache

from redis.crc import key_slot

from paceline import Decision, StorageError
from paceline.plugin import Charge, Context, Policy, Receipt, StorageSettings, digest

from ._endpoint import NotThere
from ._script import Answer, Call

FORMAT_VERSION = 1


class Layout:
    """Names a caller's record `<prefix><version>:{<digest of the key>}`.

    The digest keeps callers' text out of Redis, and as a hash tag it holds a record and its logs
    in one slot.
    """

    def __init__(self, context: Context) -> None:
        self._opening = f"{context.config[StorageSettings].prefix}{FORMAT_VERSION}:{{".encode()
        self._algorithms = context.algorithms
        self._clock = context.clock or time.time_ns
        self._encoded = lru_cache(maxsize=4096)(self._encode_if_fixed)

    def deciding(self, charges: Sequence[Charge], spend: bool, patience: int) -> Call:
        keys: list[bytes] = []
        arguments: list[bytes | int] = [b"spend" if spend else b"look", patience, len(charges)]
        last_key = record = None
        for key, policy, cost in charges:
            if record is None or key != last_key:
                last_key, record = key, self._record(key)
            description, log_suffix = self._encoded(policy) or self._encode(policy)
            keys.append(record)
            if log_suffix:
                keys.append(record + log_suffix)
            arguments += description, cost
        return keys, arguments

    def settling(self, charges: Sequence[Charge], receipts: Sequence[Receipt]) -> Call:
        keys, arguments = self.deciding(charges, True, 0)
        arguments[0] = b"settle"
        arguments[4::2] = [
            b"[%d,%d,%d,%d,%d,%d]"
            % (cost, *receipt[:3], policy.is_provisional, bool(policy.count_if))
            for (_, policy, cost), receipt in zip(charges, receipts, strict=True)
        ]
        return keys, arguments

    def clearing(self, key: str) -> Call:
        return [self._record(key)], [b"clear", 0, 0]

    def slot(self, key: str) -> int:
        return key_slot(self._record(key))

    def _record(self, key: str) -> bytes:
        return self._opening + digest(key) + b"}"

    def _encode_if_fixed(self, policy: Policy) -> tuple[bytes, bytes] | None:
        return None if callable(policy.meter.lua_arguments) else self._encode(policy)

    def _encode(self, policy: Policy) -> tuple[bytes, bytes]:
        arguments = policy.meter.lua_arguments
        if callable(arguments):
            arguments = arguments(self._clock() // 1000)
        keeps_log = self._algorithms[policy.algorithm].keeps_log
        fields = [policy.id, policy.algorithm, arguments, keeps_log, policy.shadow, policy.lockout]
        while not fields[-1]:
            fields.pop()
        log_suffix = f":{policy.id}" if keeps_log else ""
        return json.dumps(fields, separators=(",", ":")).encode(), log_suffix.encode()


def decision_from(answer: Answer, charges: Sequence[Charge]) -> Decision:
    if isinstance(answer, bytes):
        raise (NotThere if b"READONLY" in answer else StorageError)(answer.decode(errors="replace"))
    delay = answer[1]
    if len(answer) == 5:
        decision = Decision(delay >= 0, charges, (answer[2:],), answer[0])
    else:
        standings = list(zip(answer[2::3], answer[3::3], answer[4::3], strict=True))
        decision = Decision(delay >= 0, charges, standings, answer[0])
    if delay > 0:
        decision.delay = delay
    return decision
