"""One request and its response, as they pass the middleware."""

from collections.abc import Mapping
from typing import Any

from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse

from paceline import Limiter
from paceline.adapter import EXPOSE_HEADERS, Exchange, HandlerCalls, UserSource, awaited
from paceline_wsgi import EnvironRequest

from ._identity import for_event_loop
from ._streams import hold_during

_calls = HandlerCalls(
    lambda request: request.META, "paceline_django.RateLimitMiddleware in MIDDLEWARE"
)
get_decision, check, acheck = _calls.get_decision, _calls.check, _calls.acheck


def get_limiter(request: HttpRequest) -> Limiter:
    """Return the limiter that the middleware built from the `PACELINE` setting."""
    return _calls.exchange_of(request).site.limiter


class DjangoRequest(EnvironRequest):
    def __init__(self, request: Any) -> None:
        super().__init__(request.META, request.method, request.path_info, request)

    @property
    def path_params(self) -> Mapping[str, Any]:
        match = self._native.resolver_match
        return match.kwargs if match else {}


class DjangoExchange(Exchange):
    request: DjangoRequest
    met = False
    """Whether the request has got as far as `process_view`."""
    _rendered = False

    async def find_user(self, source: UserSource) -> object:
        if self._side is self.site.limiter.aio:
            source = for_event_loop(source)
        return await super().find_user(source)

    async def refuse(self) -> HttpResponseBase:
        """Return the refusal."""
        self._rendered = True
        response: HttpResponseBase
        if self.site.on_refusal is None:
            status, content_type, body = self.refusal()
            response = HttpResponse(body, content_type, status)
        else:
            response = await awaited(self.site.on_refusal(self.request.native, self.decision))
        return response

    async def settle(self, response: HttpResponseBase) -> HttpResponseBase:
        """Decide what the request never reached, then return the response or the refusal."""
        sent = _sent(response)
        if self.waiting and not self.preflight:
            await self.admit()
        if self.refused and self._rendered:
            await self.end()
            return response
        await self.answer(response.status_code, sent)
        if self.refused:
            return await self.refuse()
        if self.unsettled and isinstance(response, StreamingHttpResponse):
            hold_during(response, self)
        else:
            await self.end()
        return response

    def finish(self, response: HttpResponseBase) -> HttpResponseBase:
        headers = response.headers
        for name, value in self.headers(_sent(response)):
            if name == EXPOSE_HEADERS and name in headers:
                value = f"{headers[name]}, {value}"
            headers[name] = value
        self.answered, self.ended = True, not self.unsettled
        if not response.streaming:  # a stream may yet ask for its decision
            self.leave(self.request.environ)
        return response


def _sent(response: HttpResponseBase) -> dict[str, str]:
    return {name.lower(): value for name, value in response.items()}
