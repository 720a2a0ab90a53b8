"""Where a request ends up: a handler, a mounted app that cannot be seen into, or nowhere."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import attrs

from paceline.adapter import Route

if TYPE_CHECKING:
    from ._tree import Branch


@attrs.define(eq=False)
class Target:
    branch: "Branch"
    route: Route
    by_method: Mapping[str, Route] = attrs.field(factory=dict)
    """For a class with a handler for each method."""
    is_handler: bool = False
    mount_prefix: str = ""
    dependencies: tuple[object, ...] = ()
    """The `RateLimit`s whose rules are in the route."""
    user_from_dependency: bool = False
    path_fields: Mapping[str, Any] = attrs.field(factory=dict)
    """FastAPI's validators for the path parameters."""
