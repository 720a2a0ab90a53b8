"""The limiter's places in an app: around its WSGI callable, and around `before_request`."""

import sys
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Flask, Request, request
from werkzeug.exceptions import HTTPException
from werkzeug.routing import Rule

from paceline.adapter import EXCHANGE_KEY, Route, Site, without_loop

from ._exchange import FlaskExchange, FlaskRequest
from ._routes import Routes, routes_of

_MISSING = Routes({}, Route(name=None))
_current_request = request._get_current_object  # type: ignore[attr-defined]


class Extension:
    """It wraps methods, since a hook's turn would depend on the order of registration."""

    def __init__(self, app: Flask, site: Site) -> None:
        self._app = app
        self._site = site
        self._routes: dict[int, Routes] = {}  # by id, since rules are not hashable
        self._verify_early(app.url_map.iter_rules())
        self._wsgi_app = app.wsgi_app
        self._preprocess_request = app.preprocess_request
        self._add_url_rule = app.add_url_rule
        vars(app).update(
            wsgi_app=self.wsgi_app,
            preprocess_request=self.preprocess_request,
            add_url_rule=self.add_url_rule,
        )

    def wsgi_app(self, environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        exchange = FlaskExchange(self._site, FlaskRequest(environ), start)
        body = exchange.run(self._wsgi_app)
        if not exchange.unsettled and exchange.request.native is None:  # no stream has kept it
            exchange.leave(environ)
        return body

    def preprocess_request(self, *arguments: Any) -> Any:
        """Decide address rules before the app's hooks, which may authenticate, and users' after."""
        native: Request = _current_request()
        exchange = native.environ.get(EXCHANGE_KEY)
        if exchange is None or exchange.site is not self._site:
            log = self._site.limiter.context.log
            log.warning_once("a request that does not come through app.wsgi_app is not limited")
            return self._preprocess_request(*arguments)

        rule = native.url_rule
        routes = self._routes.get(id(rule)) or self._read_routes()[id(rule)]
        exchange.user = self._site.user
        exchange.request.follow(native)
        exchange.meet(routes.by_method.get(native.method, routes.otherwise))
        if exchange.preflight:
            if getattr(rule, "provide_automatic_options", routes is _MISSING):
                exchange.request.identify_as(None)
                return self._preprocess_request(*arguments)
            exchange.preflight = False
        hooks = self._app.before_request_funcs or self._app.url_value_preprocessors
        if not without_loop(exchange.admit(early=bool(hooks))):
            return self._handled(exchange.error(), arguments)
        answer = self._preprocess_request(*arguments)
        if exchange.waiting and answer is None and not without_loop(exchange.admit()):
            return self._handled(exchange.error(), arguments)
        return answer

    def add_url_rule(
        self,
        rule: str,
        endpoint: str | None = None,
        view_func: Any = None,
        *more: Any,
        **options: Any,
    ) -> None:
        self._add_url_rule(rule, endpoint, view_func, *more, **options)
        if view_func is not None:
            methods = options.get("methods") or getattr(view_func, "methods", None) or ["GET"]
            self._verify_early(
                [Rule(rule, endpoint=endpoint or view_func.__name__, methods=methods)]
            )

    def _handled(self, refusal: HTTPException, arguments: tuple[Any, ...]) -> Any:
        """Flask would do this too, but run an unhandled one as a WSGI app, which is slow."""
        handle: Callable[..., Any] = self._app.handle_user_exception
        try:
            raise refusal
        except HTTPException as error:
            answer = handle(*arguments, error)
        return refusal.response if answer is refusal else answer

    def _read_routes(self) -> dict[int, Routes]:
        """Flask has no start-up hook, but an app is complete by its first request.

        A rule that is added to the URL map by hand is read when a request first meets it.
        """
        if self._site.user is None and hasattr(self._app, "login_manager"):
            self._site.user = _logged_in_user
        routes = {id(rule): routes_of(self._app, rule) for rule in self._app.url_map.iter_rules()}
        self._site.verify(_each(routes.values()))
        if not self._routes:
            self._site.gate.report(_each(routes.values()))
        self._routes = {**routes, id(None): _MISSING}
        return self._routes

    def _verify_early(self, rules: Iterable[Rule]) -> None:
        """Stop start-up for a mistake that can be seen by now. Flask-Login may yet be set up."""
        routes = _each(routes_of(self._app, rule) for rule in rules)
        self._site.verify(routes, authenticates="flask_login" in sys.modules)


def _each(found: Iterable[Routes]) -> list[Route]:
    return [route for each in found for route in each.by_method.values() or [each.otherwise]]


def _logged_in_user(_: Request) -> object:
    from flask_login import current_user  # type: ignore[import-untyped]

    return current_user.get_id() if current_user.is_authenticated else None
