"""Reading logs as one stream of requests, in order of time."""

import gzip
import heapq
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from io import BufferedReader, TextIOWrapper
from itertools import chain, islice
from operator import itemgetter

import attrs

from paceline import ConfigError

from .common_format import CommonFormat
from .fields import Hit, Unreadable
from .json_format import JsonFormat

LONGEST_LINE = 1 << 20
HELD_BACK = 50_000
"""A line may come after this many that are later than it."""

_GZIP = b"\x1f\x8b"
_NAMED_LINES = 5
_time_of = itemgetter(0)


@attrs.define
class Skipped:
    count: int = 0
    first: list[str] = attrs.field(factory=list)


class Logs:
    def __init__(self, fields: Mapping[str, str], behind_proxy: bool) -> None:
        self._read_json = JsonFormat(fields, behind_proxy).read
        self._read_common = CommonFormat(behind_proxy).read
        self.skipped: dict[str, Skipped] = {}
        """By reason."""

    def hits(self, files: Sequence[tuple[str, BufferedReader]]) -> Iterator[Hit]:
        streams = [chain.from_iterable(self._in_order(name, file)) for name, file in files]
        return streams[0] if len(streams) == 1 else heapq.merge(*streams, key=_time_of)

    def _in_order(self, name: str, file: BufferedReader) -> Iterator[list[Hit]]:
        """Servers write a line when its request ends, and workers each buffer their own."""
        hits = self._parsed(name, file, released := [0])
        held: list[Hit] = []
        while fresh := list(islice(hits, HELD_BACK)):
            held += fresh
            held.sort(key=_time_of)
            ready, held = held[:-HELD_BACK], held[-HELD_BACK:]
            if ready:
                released[0] = ready[-1][0]
                yield ready
        yield held

    def _parsed(self, name: str, file: BufferedReader, released: list[int]) -> Iterator[Hit]:
        read_json, read_common = self._read_json, self._read_common
        for number, whole in enumerate(_lines(name, file), 1):
            try:
                if whole is None:
                    raise Unreadable("it is longer than 1 MB")
                line = whole.strip().removeprefix("\ufeff")  # joined files keep their marks
                if not line:
                    continue
                hit = read_json(line) if line[0] == "{" else read_common(line)
                if hit[0] < released[0]:
                    raise Unreadable("it is too far out of order; give each log as its own file")
                yield hit
            except Unreadable as reason:
                skipped = self.skipped.setdefault(str(reason), Skipped())
                skipped.count += 1
                if skipped.count <= _NAMED_LINES:
                    skipped.first.append(f"{name}:{number}")


def _lines(name: str, file: BufferedReader) -> Iterator[str | None]:
    """Yield None for a line that is too long."""
    try:
        binary = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
        with TextIOWrapper(binary, "utf-8-sig", "replace") as text:
            pieces = iter(partial(text.readline, LONGEST_LINE), "")
            for line in pieces:
                if len(line) < LONGEST_LINE or line.endswith("\n"):
                    yield line
                else:
                    yield None
                    any(rest.endswith("\n") for rest in pieces)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ConfigError(f"{name}: damaged gzip data: {error}") from None
