"""A request in a Flask app, whose refusal is an exception for the app's error handlers."""

import json
import weakref
from collections.abc import Mapping
from typing import Any
from wsgiref.types import WSGIEnvironment

from flask import Request, Response
from werkzeug.exceptions import HTTPException, default_exceptions

from paceline_wsgi import EnvironRequest, WsgiExchange


class FlaskRequest(EnvironRequest):
    def __init__(self, environ: WSGIEnvironment) -> None:
        self.environ = environ
        self.method = environ["REQUEST_METHOD"]
        self._native = None

    def follow(self, request: Request) -> None:
        """Take up the request as Flask sees it, since middleware may have changed it."""
        # Weakly, so that its body is freed with Flask's context and waits for no collection.
        super().__init__(request.environ, request.method, request.path, weakref.ref(request))

    @property
    def native(self) -> Any:
        return self._native and self._native()

    @property
    def path_params(self) -> Mapping[str, Any]:
        return self.native.view_args or {}


class FlaskExchange(WsgiExchange):
    request: FlaskRequest

    def error(self) -> HTTPException:
        """The refusal as `abort` would raise it, with our body for when no handler takes it."""
        self.renders_refusal = True
        status, content_type, body = self.refusal()
        response = Response(body, status, content_type=content_type)
        return default_exceptions[status](json.loads(body)["detail"], response)
