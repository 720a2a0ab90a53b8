"""Seeing a response's body go by, and hearing of its end. It serves httpx and httpx2 alike."""

import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias

from httpx import Response

from paceline.plugin import without_loop

_LONGEST_BODY = 2**20

OnEnd: TypeAlias = Callable[[Any], Coroutine[Any, Any, None]]
"""Is given the decoded JSON body, or None."""


def is_json(response: Response) -> bool:
    media_type: str = response.headers.get("content-type", "").partition(";")[0]
    return media_type.strip().lower().endswith(("/json", "+json"))


async def watch(response: Response, keep_body: bool, on_end: OnEnd) -> None:
    if response.is_closed:  # it came whole, as from a mock
        await on_end(_json(lambda: response) if keep_body else None)
    else:
        response.stream = _stream_class(type(response).__module__)(response, keep_body, on_end)


class _Watched:
    def __init__(self, response: Response, keep_body: bool, on_end: OnEnd) -> None:
        self._stream: Any = response.stream
        self._response = response
        self._body = bytearray() if keep_body else None
        self._on_end = on_end

    def __iter__(self) -> Iterator[bytes]:
        return map(self._seen, self._stream)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            yield self._seen(chunk)

    def close(self) -> None:
        try:
            self._stream.close()
        finally:
            without_loop(self._on_end(self._decoded()))

    async def aclose(self) -> None:
        try:
            await self._stream.aclose()
        finally:
            await self._on_end(self._decoded())

    def _seen(self, chunk: bytes) -> bytes:
        if self._body is not None:
            self._body += chunk
            if len(self._body) > _LONGEST_BODY:
                self._body = None
        return chunk

    def _decoded(self) -> Any:
        body, self._body, response = self._body, None, self._response
        if body is None:
            return None
        return _json(lambda: type(response)(200, headers=response.headers, content=bytes(body)))


def _json(whole: Callable[[], Response]) -> Any:
    with suppress(Exception):  # a body that cannot be decoded is for the caller to find
        return whole().json()
    return None


@cache
def _stream_class(module: str) -> Any:
    """Each library accepts only streams of its own."""
    library = sys.modules[module.partition(".")[0]]
    return type("Watched", (_Watched, library.SyncByteStream, library.AsyncByteStream), {})
