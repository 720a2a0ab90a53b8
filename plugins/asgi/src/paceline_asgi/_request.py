"""An ASGI scope as a `Request`."""

from collections.abc import Mapping
from typing import Any

from paceline.adapter import Headers, LiveRequest

from ._types import Scope


class ScopeRequest(LiveRequest):
    """Reads from the scope only what a rule asks for."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.method = scope.get("method", "GET")  # a WebSocket handshake is a GET
        client = scope.get("client")
        self.peer = client[0] if client else None
        self.path = path = scope["path"]
        if root := scope.get("root_path"):
            self.root = root
            if f"{path}/".startswith(f"{root}/"):
                self.path = path[len(root) :]

    @property
    def headers(self) -> Headers:
        return Headers(self.scope["headers"])

    @property
    def path_params(self) -> Mapping[str, Any]:
        parameters: Mapping[str, Any] = self.scope.get("path_params", {})
        return parameters

    @property
    def native(self) -> Any:
        return self.scope

    def is_cross_origin(self) -> bool:
        for name, _ in self.scope["headers"]:  # noqa: SIM110 - every response comes this way
            if name == b"origin":
                return True
        return False
