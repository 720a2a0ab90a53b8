"""The public names for authors of storages, algorithms, resolvers and emitters."""

from ._config.config import Config
from ._config.settings import StorageSettings
from ._config.structure import between, setting
from ._context import Context
from ._contracts import (
    Clock,
    Emitter,
    KeyResolver,
    NamedKeyResolver,
    RuleOption,
    Storage,
)
from ._errors import unknown_name
from ._hookspecs import Hooks
from ._locks import fork_safe_lock
from ._log import Log
from ._policy import NEVER, Algorithm, Charge, Meter, Policy, Standing
from ._rate import SECOND, Rate
from ._text import canonical, digest

__all__ = [
    "NEVER",
    "SECOND",
    "Algorithm",
    "Charge",
    "Clock",
    "Config",
    "Context",
    "Emitter",
    "Hooks",
    "KeyResolver",
    "Log",
    "Meter",
    "NamedKeyResolver",
    "Policy",
    "Rate",
    "RuleOption",
    "Standing",
    "Storage",
    "StorageSettings",
    "between",
    "canonical",
    "digest",
    "fork_safe_lock",
    "setting",
    "unknown_name",
]
