"""A request with Starlette's own object behind it, and FastAPI's converted path parameters."""

from collections.abc import Mapping
from typing import Any

from starlette.requests import HTTPConnection, Request

from paceline.adapter import NotYetKnown
from paceline_asgi import ScopeRequest

from ._target import Target


class StarletteRequest(ScopeRequest):
    target: Target
    raw_path_params: Mapping[str, Any]
    routed = False
    """Whether the app's middleware has had its turn to add to the scope."""

    @property
    def native(self) -> HTTPConnection:
        if not self.routed:
            raise NotYetKnown
        state = self.scope.setdefault("state", {})
        scope = {**self.scope, "state": state, "path_params": self.raw_path_params}
        return Request(scope) if scope["type"] == "http" else HTTPConnection(scope)

    @property
    def path_params(self) -> Mapping[str, Any]:
        """As the handler will get them, so that `/users/1` and `/users/01` are one user."""
        parameters = dict(self.raw_path_params)
        for name, field in self.target.path_fields.items():
            if name in parameters:
                value, errors = field.validate(parameters[name])
                if not errors:
                    parameters[name] = value
        return parameters
