"""An exact, fast rate limiter. Plugins also use the modules that are named without a `_`."""

from ._decision import Decision, RateLimited
from ._errors import ConfigError, StorageError
from ._hookspecs import hookimpl
from ._limiter import Limiter
from ._marks import exempt, limit
from ._request import Request
from ._rule import Rule
from ._window import Window

__all__ = [
    "ConfigError",
    "Decision",
    "Limiter",
    "RateLimited",
    "Request",
    "Rule",
    "StorageError",
    "Window",
    "exempt",
    "hookimpl",
    "limit",
]
