"""Middleware for an app whose routes cannot be seen."""

from collections.abc import Callable, Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from paceline import Decision, Limiter
from paceline.adapter import Gate, HandlerCalls, Rules, Site, UserSource, without_loop

from ._exchange import WsgiExchange
from ._request import EnvironRequest

# These take an environ, or a framework's request that has one.
_calls = HandlerCalls(
    lambda request: getattr(request, "environ", request), "paceline_wsgi.RateLimitMiddleware"
)
get_decision, check = _calls.get_decision, _calls.check


class RateLimitMiddleware:
    """Applies app-wide rules and `[[routes]]` to a WSGI app.

    Args:
        rules: App-wide rules.
        user: A function from the environ to the user's id or None.
        on_refusal: A function from the environ and the decision to a WSGI app that sends the
            refusal.
    """

    def __init__(
        self,
        app: WSGIApplication,
        limiter: Limiter,
        rules: Rules | None = None,
        *,
        user: UserSource | None = None,
        on_refusal: Callable[[WSGIEnvironment, Decision], WSGIApplication] | None = None,
    ) -> None:
        self.app = app
        self._site = Site(limiter, Gate(limiter, rules), user, on_refusal)
        self._site.verify()
        self._site.gate.report(())

    def __call__(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        # WSGI gives the path's UTF-8 as Latin-1.
        path = environ.get("PATH_INFO", "").encode("latin-1").decode(errors="replace") or "/"
        request = EnvironRequest(environ, environ["REQUEST_METHOD"].upper(), path, environ)
        exchange = WsgiExchange(self._site, request, start)
        exchange.meet(None)
        if exchange.preflight or without_loop(exchange.admit()):
            return exchange.run(self.app)
        return exchange.refuse()
