"""Apps behind the generic middleware, which takes their routes' rules from `[[routes]]`."""

import re
from http import HTTPStatus

import litestar
import quart
from starlette.middleware.cors import CORSMiddleware

import paceline_asgi
import paceline_wsgi
from tests.adapters.clients import AsgiClient, WsgiClient
from tests.adapters.kits.base import ORIGIN, Kit, Stream


class OpaqueKit(Kit):
    sees_routes = False

    def answer(self, adapter, request, method, path, user):
        """Route by hand. Return a status, or what the view gives."""
        for declared, template, _, handler in self.routes:
            takes = method == declared or (method, declared) == ("HEAD", "GET")
            if (
                takes
                and user != "mallory"
                and re.fullmatch(re.sub("{.*}", "[^/]+", template), path)
            ):
                return self.view(adapter, handler, None, lambda answer: answer)(request)
        return 401 if user == "mallory" else 404


class WsgiKit(OpaqueKit):
    def build(self, rules, users, cors):
        user = (lambda environ: environ.get("HTTP_USER")) if users else None
        app = paceline_wsgi.RateLimitMiddleware(self.app, self.limiter, rules, user=user)
        return WsgiClient(_with_cors(app) if cors else app)

    def app(self, environ, start):
        call = environ["REQUEST_METHOD"], environ["PATH_INFO"], environ.get("HTTP_USER")
        answer = self.answer(paceline_wsgi, environ, *call)
        status, stream = (
            (200, answer) if isinstance(answer, Stream) else (answer, Stream([b"ok"], 2))
        )
        headers = [("Content-Type", "text/plain"), *stream.headers.items()]
        start(f"{status} {HTTPStatus(status).phrase}", headers)
        return stream.chunks


class LazyWsgiKit(WsgiKit):
    def app(self, environ, start):
        yield from super().app(environ, start)


def _with_cors(app):
    def with_cors(environ, start):
        allowed = [("Access-Control-Allow-Origin", ORIGIN)]
        if "HTTP_ACCESS_CONTROL_REQUEST_METHOD" in environ:
            start("200 OK", [*allowed, ("Content-Type", "text/plain")])
            return []
        return app(environ, lambda status, headers, *_: start(status, headers + allowed))

    return with_cors


def _user_in(scope):
    return dict(scope["headers"]).get(b"user", b"").decode() or None


class AsgiKit(OpaqueKit):
    is_async = True

    def build(self, rules, users, cors):
        user = _user_in if users else None
        app = paceline_asgi.RateLimitMiddleware(self.inner(), self.limiter, rules, user=user)
        return AsgiClient(CORSMiddleware(app, [ORIGIN], allow_headers=["User"]) if cors else app)

    def inner(self):
        async def app(scope, receive, send):
            path = scope["path"].removeprefix(scope["root_path"])
            answer = self.answer(paceline_asgi, scope, scope["method"], path, _user_in(scope))
            answer = answer if isinstance(answer, int) else await answer
            status, stream = (
                (200, answer) if isinstance(answer, Stream) else (answer, Stream([b"ok"]))
            )
            headers = [
                (name.lower().encode(), text.encode()) for name, text in stream.headers.items()
            ]
            await send({"type": "http.response.start", "status": status, "headers": headers})
            async for chunk in stream:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})

        return app


class LitestarKit(AsgiKit):
    def inner(self):
        def respond(answer):
            if isinstance(answer, Stream):
                return litestar.response.Stream(aiter(answer), headers=answer.headers)
            return litestar.Response("ok", status_code=answer)

        def route(method, path, _, handler):
            view = self.view(paceline_asgi, handler, None, respond)
            methods = ["GET", "HEAD"] if method == "GET" else [method]

            @litestar.route(path.replace("}", ":str}"), http_method=methods, status_code=200)
            async def endpoint(request: litestar.Request) -> litestar.Response:
                return respond(401) if _user_in(request.scope) == "mallory" else await view(request)

            return endpoint

        handlers = [route(*each) for each in self.routes]
        return litestar.Litestar(handlers, openapi_config=None, logging_config=None)


class QuartKit(AsgiKit):
    def inner(self):
        app = quart.Quart("app")
        app.logger.disabled = True

        def respond(answer):
            return (aiter(answer), answer.headers) if isinstance(answer, Stream) else ("ok", answer)

        def endpoint(view):
            async def endpoint(**_):
                request = quart.request
                return respond(401) if _user_in(request.scope) == "mallory" else await view(request)

            return endpoint

        for method, path, _, handler in self.routes:
            view = endpoint(self.view(paceline_asgi, handler, None, respond))
            rule = path.replace("{", "<").replace("}", ">")
            app.add_url_rule(rule, method + path, view, methods=[method])
        return app
