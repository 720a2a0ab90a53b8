"""How charges become Redis keys and script arguments."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache

from paceline.plugin import Algorithm, Charge, Policy, digest

from ._script import Call

FORMAT_VERSION = 1


class Layout:
    """Names a caller's record `<prefix><version>:{<digest of the key>}`.

    The digest keeps callers' text out of Redis, and as a hash tag it holds a record and its logs
    in one slot.
    """

    def __init__(self, prefix: str, algorithms: Mapping[str, Algorithm]) -> None:
        self._opening = f"{prefix}{FORMAT_VERSION}:{{".encode()
        self._algorithms = algorithms
        self._encoded = lru_cache(maxsize=4096)(self._encode)

    def charging(self, operation: bytes, charges: Sequence[Charge], time: int = 0) -> Call:
        keys: list[bytes] = []
        arguments: list[bytes | int] = [operation, time, len(charges)]
        last_key = record = None
        for key, policy, cost in charges:
            if record is None or key != last_key:
                last_key, record = key, self._record(key)
            description, log_suffix = self._encoded(policy)
            keys.append(record)
            if log_suffix:
                keys.append(record + log_suffix)
            arguments += description, cost
        return keys, arguments

    def clearing(self, key: str) -> Call:
        return [self._record(key)], [b"clear", 0, 0]

    def _record(self, key: str) -> bytes:
        return self._opening + digest(key) + b"}"

    def _encode(self, policy: Policy) -> tuple[bytes, bytes]:
        keeps_log = self._algorithms[policy.algorithm].keeps_log
        description = [policy.id, policy.algorithm, keeps_log, policy.meter.lua_arguments]
        log_suffix = f":{policy.id}" if keeps_log else ""
        return json.dumps(description, separators=(",", ":")).encode(), log_suffix.encode()
