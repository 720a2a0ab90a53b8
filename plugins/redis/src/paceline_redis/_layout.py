"""How charges become Redis keys and script arguments, and how an answer becomes a decision.

Numbers travel packed, since Lua is slow to read and write them as text. A call is its heading, and
for each charge its cost, its policy and, to settle, its receipt. An answer is its verdict, and a
standing for each charge.
"""

import struct
import time
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2s

from redis.crc import key_slot

from paceline import Decision, StorageError
from paceline.plugin import Charge, Context, Policy, Receipt, StorageSettings, digest

from ._endpoint import NotThere
from ._script import FIGURES, Answer, Call

FORMAT_VERSION = 1

_LOOK, _SPEND, _SETTLE, _CLEAR = range(4)
_CACHED_RECORDS = 16_384

_heading = struct.Struct(">BHq")  # operation, number of keys, patience
_terms = struct.Struct(">qq??")  # cost, lockout, keeps a log, is a shadow
_receipt = struct.Struct(">qqq??")  # cost, at, whole_at, is provisional, is conditional
_verdict = struct.Struct(">qq")  # the time, and the delay or -1 for a refusal
_standing = struct.Struct(">qqq")
_lone_answer = struct.Struct(">5q")


class Layout:
    """Names a caller's record `<prefix><version>:{<digest of the key>}`.

    The digest keeps callers' text out of Redis, and as a hash tag it holds a record and its logs
    in one slot.
    """

    def __init__(self, context: Context) -> None:
        self._opening = f"{context.config[StorageSettings].prefix}{FORMAT_VERSION}:{{".encode()
        self._algorithms = context.algorithms
        self._clock = context.clock or time.time_ns
        self._record = lru_cache(_CACHED_RECORDS)(self._name_record)
        self._encoded = lru_cache(maxsize=4096)(self._encode_if_fixed)

    def deciding(self, charges: Sequence[Charge], spend: bool, patience: int) -> Call:
        keys: list[bytes] = []
        terms = b""
        for key, policy, cost in charges:
            record = self._record(key)
            its_terms, log_suffix = self._encoded(policy, cost) or self._encode(policy, cost)
            keys.append(record)
            if log_suffix:
                keys.append(record + log_suffix)
            terms += its_terms
        return keys, _heading.pack(_SPEND if spend else _LOOK, len(keys), patience) + terms

    def settling(self, charges: Sequence[Charge], receipts: Sequence[Receipt]) -> Call:
        keys: list[bytes] = []
        terms = b""
        for charge, receipt in zip(charges, receipts, strict=True):
            its_keys, call = self.deciding([charge], True, 0)
            keys += its_keys
            policy = charge[1]
            terms += call[_heading.size :]
            terms += _receipt.pack(*receipt[:3], policy.is_provisional, policy.count_if)
        return keys, _heading.pack(_SETTLE, len(keys), 0) + terms

    def clearing(self, key: str) -> Call:
        return [self._record(key)], _heading.pack(_CLEAR, 1, 0)

    def slot(self, key: str) -> int:
        return key_slot(self._record(key))

    def _name_record(self, key: str) -> bytes:
        return self._opening + digest(key) + b"}"

    def _encode_if_fixed(self, policy: Policy, cost: int) -> tuple[bytes, bytes] | None:
        return None if callable(policy.meter.lua_arguments) else self._encode(policy, cost)

    def _encode(self, policy: Policy, cost: int) -> tuple[bytes, bytes]:
        """Return a charge as the script reads it, and what its log adds to a record's name."""
        arguments = policy.meter.lua_arguments
        if callable(arguments):
            arguments = arguments(self._clock() // 1000)
        keeps_log = self._algorithms[policy.algorithm].keeps_log
        # A log's field ends a key's name, so it stays text. Any other is as short as is safe.
        field = policy.id.encode()
        field = field if keeps_log else blake2s(field, digest_size=6).digest()
        form = ">" + "".join(["I2c0" if isinstance(each, str) else "i8" for each in arguments])
        terms = _terms.pack(cost, policy.lockout, keeps_log, policy.shadow)
        terms += b"".join(map(_packed, (policy.algorithm, field, form, *arguments)))
        return terms, b":" + field if keeps_log else b""


def decision_from(answer: Answer, charges: Sequence[Charge]) -> Decision:
    if answer[0] != FIGURES:
        error = answer[1:].decode(errors="replace")
        raise (NotThere if "READONLY" in error else StorageError)(error)
    if len(charges) == 1:
        now, delay, wait, remaining, reset = _lone_answer.unpack(answer)
        standings = [(wait, remaining, reset)]
    else:
        now, delay = _verdict.unpack_from(answer)
        standings = [*_standing.iter_unpack(answer[_verdict.size :])]
    decision = Decision(delay >= 0, charges, standings, now)
    if delay > 0:
        decision.delay = delay
    return decision


def _packed(value: int | str | bytes) -> bytes:
    """As Lua's `struct` reads `>i8` or `>I2c0`."""
    if isinstance(value, int):
        return value.to_bytes(8, signed=True)
    text = value.encode() if isinstance(value, str) else value
    return len(text).to_bytes(2) + text
