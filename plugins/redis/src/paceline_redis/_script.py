"""The Lua script, and the commands that run it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any, TypeAlias

from hiredis import pack_command

from paceline.plugin import NEVER, Algorithm

Call: TypeAlias = tuple[list[bytes], list[bytes | int]]
"""One operation's share of the script's KEYS and ARGV."""

Answer: TypeAlias = tuple[int, int, Any]
"""Redis's time, then 1 or 0 and the standings, or `FAILED` and an error's text."""

FAILED = -1


def source_for(algorithms: Mapping[str, Algorithm]) -> str:
    """Join the storage's Lua with each algorithm's, which is run only by a call that needs it."""
    parts = [f"local NEVER, ALGORITHMS = {NEVER}, {{}}"]
    for name in sorted(algorithms):
        parts.append(f"ALGORITHMS[{json.dumps(name)}] = function()\n{algorithms[name].lua}\nend")
    parts.append(files(__package__).joinpath("storage.lua").read_text("utf-8"))
    return "\n".join(parts)


class Script:
    def __init__(self, source: str) -> None:
        self._source = source.encode()
        self._sha = hashlib.sha1(self._source, usedforsecurity=False).hexdigest().encode()

    def by_digest(self, call: Call) -> Sequence[bytes]:
        keys, arguments = call
        command: Any = (b"EVALSHA", self._sha, len(keys), *keys, *arguments)
        return (pack_command(command),)

    def in_full(self, call: Call) -> Sequence[bytes]:
        """The command for a server that answered NOSCRIPT, and so has not run the call."""
        keys, arguments = call
        command: Any = (b"EVAL", self._source, len(keys), *keys, *arguments)
        return (pack_command(command),)
