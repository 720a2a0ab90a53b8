"""The public names for authors of drivers, and of plugins that read an API's contract."""

from ._api_contract import Contract, Finder, Operation, Relay, Served
from ._charges import BoundRule
from ._config.settings import ResponseSettings
from ._drivers import Driver, DriverFactory, Field, FieldError, HeaderStyle, Scope
from ._pattern import tidy_path
from ._rate import parse_rates
from ._response import Responder
from ._window import DEFAULT_WINDOW

__all__ = [
    "DEFAULT_WINDOW",
    "BoundRule",
    "Contract",
    "Driver",
    "DriverFactory",
    "Field",
    "FieldError",
    "Finder",
    "HeaderStyle",
    "Operation",
    "Relay",
    "Responder",
    "ResponseSettings",
    "Scope",
    "Served",
    "parse_rates",
    "tidy_path",
]
