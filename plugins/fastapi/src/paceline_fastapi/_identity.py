"""The users of Starlette's `AuthenticationMiddleware`."""

from starlette.authentication import BaseUser
from starlette.requests import HTTPConnection


def authenticated_user(connection: HTTPConnection) -> object:
    return starlette_id(connection.scope.get("user"))


def starlette_id(user: object) -> object:
    """Return the id of a Starlette user, and anything else as it is."""
    if not (isinstance(user, BaseUser) and user.is_authenticated):
        return user
    try:
        return user.identity
    except NotImplementedError:  # as in SimpleUser, for many releases
        return getattr(user, "id", None) or user.display_name
