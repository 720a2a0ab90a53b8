"""The middleware, sync or async as the stack around it is."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.http import HttpRequest, HttpResponseBase
from django.urls import Resolver404, resolve

from paceline import RateLimited
from paceline.adapter import EXCHANGE_KEY, Route, without_loop

from ._exchange import DjangoExchange, DjangoRequest
from ._identity import request_user
from ._routes import Routes, each_route, read_urlconf
from ._settings import site_from_settings

_MISSING = Routes({}, Route(name=None))


class RateLimitMiddleware:
    """Limits a Django project by the `PACELINE` settings and the marks on its views."""

    sync_capable = async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self._get_response = get_response
        self._site = site = site_from_settings()
        self._routes = read_urlconf()
        routes = each_route(self._routes.values())
        site.verify(routes)
        site.gate.report(routes)
        self._is_async = iscoroutinefunction(get_response)
        self._side = site.limiter.aio if self._is_async else site.limiter.blocking
        if self._is_async:
            markcoroutinefunction(self)
            vars(self)["process_view"] = self._admit  # Django would give a sync one a thread

    def __call__(self, request: HttpRequest) -> Any:
        exchange = DjangoExchange(self._site, self._side, DjangoRequest(request), request.META)
        if self._is_async:
            return self._call_async(request, exchange)
        try:
            response = self._get_response(request)
            if self._needs_settling(request, response, exchange):
                response = without_loop(exchange.settle(response))
        except BaseException:
            without_loop(exchange.fail())
            raise
        return exchange.finish(response)

    def process_view(self, request: HttpRequest, *_: object) -> HttpResponseBase | None:
        return without_loop(self._admit(request))

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponseBase | None:
        exchange: DjangoExchange = request.META[EXCHANGE_KEY]
        if isinstance(error, RateLimited) and exchange.refused:
            return exchange.blocking(exchange.refuse())
        return None

    async def _call_async(self, request: HttpRequest, exchange: DjangoExchange) -> HttpResponseBase:
        try:
            response: HttpResponseBase = await self._get_response(request)
            if self._needs_settling(request, response, exchange):
                response = await exchange.settle(response)
        except Exception:
            await exchange.fail()
            raise
        except BaseException:  # the client has left, so there is no status
            await exchange.end()
            raise
        return exchange.finish(response)

    async def _admit(self, request: HttpRequest, *_: object) -> HttpResponseBase | None:
        exchange: DjangoExchange = request.META[EXCHANGE_KEY]
        routes = self._meet(request, exchange)
        exchange.preflight = False  # a view is about to answer it
        admitted = await exchange.admit(early=routes.is_rest)
        return None if admitted else await exchange.refuse()

    def _needs_settling(
        self, request: HttpRequest, response: HttpResponseBase, exchange: DjangoExchange
    ) -> bool:
        if not exchange.met:  # the path is missing, or some middleware has answered
            if request.resolver_match is None and response.status_code != 404:
                _resolve(request)
            self._meet(request, exchange)
        return bool(exchange.waiting) or exchange.unsettled or exchange.refused

    def _meet(self, request: HttpRequest, exchange: DjangoExchange) -> Routes:
        routes, match = _MISSING, request.resolver_match
        if match is not None:
            chain = tuple(match.tried[-1])  # type: ignore[index]
            if chain not in self._routes:  # the request has a URLconf of its own
                known = read_urlconf(getattr(request, "urlconf", None)) | self._routes
                self._site.verify(each_route(known.values()))
                self._routes = known
            routes = self._routes[chain]
        if routes.is_rest and exchange.user is None:
            exchange.user = request_user
        exchange.met = True
        exchange.request = DjangoRequest(request)  # middleware may have changed it
        exchange.meet(routes.by_method.get(exchange.request.method, routes.otherwise))
        return routes


def _resolve(request: HttpRequest) -> None:
    with suppress(Resolver404):
        request.resolver_match = resolve(request.path_info, getattr(request, "urlconf", None))
