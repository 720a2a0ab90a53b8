"""The Lua script, and the commands that run it."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import Any, TypeAlias

import hiredis

from paceline.plugin import Algorithm

Call: TypeAlias = tuple[list[bytes], bytes]
"""One operation's share of the script's KEYS, and its item of ARGV."""

Answer: TypeAlias = bytes
"""The script's reply to one call: figures, or an error's text after a mark."""

FIGURES = 0
"""The first byte of any answer that is not an error."""

_pack: Callable[[Any], Any] = hiredis.pack_command
ASKING: bytes = _pack((b"ASKING",))


def source_for(algorithms: Mapping[str, Algorithm]) -> str:
    """Join the storage's Lua with each algorithm's, which is run only by a call that needs it."""
    branches = [
        f"if name == {json.dumps(n)} then\n{algorithms[n].lua}\nend" for n in sorted(algorithms)
    ]
    loader = ["local function load_algorithm(name)", *branches, "end"]
    return "\n".join([_source("prelude.lua"), *loader, _source("storage.lua")])


def _source(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")


class Script:
    def __init__(self, algorithms: Mapping[str, Algorithm]) -> None:
        self._source = source_for(algorithms).encode()
        self._sha = hashlib.sha1(self._source, usedforsecurity=False).hexdigest().encode()

    def by_digest(self, keys: list[bytes], arguments: Sequence[bytes]) -> bytes:
        command: bytes = _pack((b"EVALSHA", self._sha, len(keys), *keys, *arguments))
        return command

    def in_full(self, keys: list[bytes], arguments: Sequence[bytes]) -> bytes:
        """The command for a server that answered NOSCRIPT, and so has not run the call."""
        command: bytes = _pack((b"EVAL", self._source, len(keys), *keys, *arguments))
        return command
