"""An ASGI scope as a `Request`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from paceline import Request
from paceline.adapter import Headers, NotYetKnown

from ._types import Scope

UserSource: TypeAlias = Callable[[Any], object]
"""Takes the native request and returns the user's id or None. It may be a coroutine function."""


class ScopeRequest(Request):
    """Reads from the scope only what a rule asks for."""

    __slots__ = ("identified", "scope")

    def __init__(self, scope: Scope, identified: bool) -> None:
        self.identified = identified
        self._user = None
        self.follow(scope)

    def follow(self, scope: Scope) -> None:
        """Take up the scope as it now is, since middleware may have changed or replaced it."""
        self.scope = scope
        self.method = scope.get("method", "GET")  # a WebSocket handshake is a GET
        client = scope.get("client")
        self.peer = client[0] if client else None
        path, root = scope["path"], scope.get("root_path")
        self.path = path[len(root) :] if root and f"{path}/".startswith(f"{root}/") else path

    def identify_as(self, user: object) -> None:
        self._user, self.identified = user, True

    async def identify_with(self, source: UserSource) -> None:
        user = source(self.native)
        self.identify_as(await user if inspect.isawaitable(user) else user)

    @property
    def headers(self) -> Headers:
        return Headers(self.scope["headers"])

    @property
    def path_params(self) -> Mapping[str, Any]:
        parameters: Mapping[str, Any] = self.scope.get("path_params", {})
        return parameters

    @property
    def user(self) -> object:
        if not self.identified:
            raise NotYetKnown
        return self._user

    @property
    def native(self) -> Any:
        return self.scope
