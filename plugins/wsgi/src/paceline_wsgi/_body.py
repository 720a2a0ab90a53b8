"""The body of a response whose request holds a place under a concurrency rule."""

from collections.abc import Iterator
from typing import Self

from paceline.adapter import Exchange


class HeldBody:
    """Gives the place up as the body ends, fails or is closed, whichever comes first."""

    def __init__(self, exchange: Exchange, chunks: Iterator[bytes], source: object = None) -> None:
        self._exchange = exchange
        self._chunks = chunks
        self._source = source

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> bytes:
        exchange = self._exchange
        try:
            chunk = next(self._chunks)
        except BaseException:
            exchange.blocking(exchange.end())
            raise
        exchange.blocking(exchange.sending(len(chunk)))
        return chunk

    def close(self) -> None:
        try:
            close(self._source)
        finally:
            self._exchange.blocking(self._exchange.end())


def close(body: object) -> None:
    if hasattr(body, "close"):
        body.close()
