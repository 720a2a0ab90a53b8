"""One request and its response, between a WSGI app and its server."""

from collections.abc import Callable, Iterable
from http import HTTPStatus
from itertools import chain, islice
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from paceline import RateLimited
from paceline.adapter import Exchange, Site, awaited, without_loop

from ._body import HeldBody, close
from ._request import EnvironRequest

_Headers = list[tuple[str, str]]


class WsgiExchange(Exchange):
    """Whatever the app answers after a refusal is replaced, unless it `renders_refusal`."""

    request: EnvironRequest
    renders_refusal = False

    def __init__(self, site: Site, request: EnvironRequest, start: StartResponse) -> None:
        Exchange.__init__(self, site, site.limiter.blocking, request, request.environ)
        self._start = start

    def run(self, app: WSGIApplication) -> Iterable[bytes]:
        """Run the app. Its body is passed on untouched, unless its end must be seen."""
        body: Iterable[bytes] = ()
        held = None
        try:
            try:
                body = app(self.request.environ, self._start_response)
                if not self.answered:  # a generator has yet to run the handler
                    chunks = iter(body)
                    body = held = HeldBody(self, chain(list(islice(chunks, 1)), chunks), body)
            except RateLimited:
                if not self.refused:
                    raise
                self.renders_refusal = False
        except BaseException:
            try:
                without_loop(self.fail())
            finally:
                close(body)
            raise
        if self.refused and not self.renders_refusal:
            close(body)
            return self.refuse()
        if self.unsettled:
            return held or HeldBody(self, iter(body), body)
        self.ended = True
        return body

    def refuse(self) -> Iterable[bytes]:
        """Answer with the refusal."""
        if self.unsettled:
            without_loop(self.end())
        self.renders_refusal = self.answered = True
        environ, on_refusal = self.request.environ, self.site.on_refusal
        app = (
            without_loop(awaited(on_refusal(environ, self.decision)))
            if on_refusal
            else self._refusal
        )
        return app(environ, self._start_response)

    def _refusal(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        status, content_type, body = self.refusal()
        headers = [("Content-Type", content_type), ("Content-Length", str(len(body)))]
        start(f"{status} {HTTPStatus(status).phrase}", headers)
        return [] if self.request.method == "HEAD" else [body]

    def _start_response(
        self, status: str, headers: _Headers, exc_info: Any = None, /
    ) -> Callable[[bytes], object]:
        sent = {}
        for name, value in headers:  # a comprehension is a call, before Python 3.12
            sent[name.lower()] = value
        if self.preflight or self.waiting or self.unsettled or self.refused:
            self._answer(int(status[:3]), sent)
        self.answered = True
        if self.refused and not self.renders_refusal:
            return lambda chunk: None
        write = self._start(status, [*headers, *self.headers(sent)], exc_info)
        return self._counting(write) if self.unsettled else write

    def _answer(self, status: int, sent: dict[str, str]) -> None:
        if not self.renders_refusal:
            without_loop(self.answer(status, sent))
        elif self.unsettled:
            without_loop(self.end())

    def _counting(self, write: Callable[[bytes], object]) -> Callable[[bytes], object]:
        def counted(chunk: bytes) -> object:
            without_loop(self.sending(len(chunk)))
            return write(chunk)

        return counted
