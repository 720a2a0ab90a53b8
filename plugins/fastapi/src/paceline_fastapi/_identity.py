"""User ids from the objects that apps authenticate into."""

from collections.abc import Mapping
from uuid import UUID

from starlette.authentication import BaseUser
from starlette.requests import HTTPConnection


def user_id(user: object) -> object:
    """Return the id of a Starlette user or of anything with an `id`; an id stands for itself."""
    if user is None or isinstance(user, str | int | UUID):
        return user
    if not getattr(user, "is_authenticated", True):
        return None
    if isinstance(user, BaseUser):
        return _starlette_id(user)
    identity = user.get("id") if isinstance(user, Mapping) else getattr(user, "id", None)
    if identity is None:
        raise TypeError(f"a {type(user).__name__} has no id; supply the user's id itself")
    return identity


def authenticated_user(connection: HTTPConnection) -> object:
    """The id of whoever Starlette's `AuthenticationMiddleware` found."""
    return user_id(connection.scope.get("user"))


def _starlette_id(user: BaseUser) -> object:
    try:
        return user.identity
    except NotImplementedError:  # as in SimpleUser, for many releases
        return getattr(user, "id", None) or user.display_name
