"""The public names for authors of storages, algorithms, drivers and adapters."""

from ._config.config import Config
from ._config.settings import StorageSettings
from ._config.structure import between, setting
from ._context import Context
from ._contracts import (
    Clock,
    Driver,
    DriverFactory,
    Emitter,
    HeaderStyle,
    KeyResolver,
    NamedKeyResolver,
    RuleOption,
    Storage,
)
from ._errors import unknown_name
from ._gate import Gate, Route
from ._hookspecs import Hooks
from ._locks import fork_safe_lock
from ._log import Log
from ._marks import Marks, entries_from, marks_on
from ._paths import PathIndex
from ._policy import NEVER, Algorithm, Charge, Meter, Policy, Standing
from ._rate import SECOND, Rate
from ._request import Headers
from ._rule import Rules
from ._text import canonical, digest
from ._visit import NotYetKnown, Visit

__all__ = [
    "NEVER",
    "SECOND",
    "Algorithm",
    "Charge",
    "Clock",
    "Config",
    "Context",
    "Driver",
    "DriverFactory",
    "Emitter",
    "Gate",
    "HeaderStyle",
    "Headers",
    "Hooks",
    "KeyResolver",
    "Log",
    "Marks",
    "Meter",
    "NamedKeyResolver",
    "NotYetKnown",
    "PathIndex",
    "Policy",
    "Rate",
    "Route",
    "RuleOption",
    "Rules",
    "Standing",
    "Storage",
    "StorageSettings",
    "Visit",
    "between",
    "canonical",
    "digest",
    "entries_from",
    "fork_safe_lock",
    "marks_on",
    "setting",
    "unknown_name",
]
