"""The public names for authors of storages, algorithms, resolvers and emitters."""

from ._blocking import Blocking, without_loop
from ._config.config import Config
from ._config.settings import StorageSettings
from ._config.structure import between, setting
from ._context import Context
from ._contracts import (
    AsyncStorage,
    Clock,
    Decider,
    Emitter,
    KeyResolver,
    NamedKeyResolver,
    RuleOption,
    Sharded,
    Storage,
)
from ._errors import KeyUnavailable, unknown_name
from ._events import CircuitChanged, Decided, Event, StorageFailed
from ._hookspecs import Hooks
from ._keys import shown_key
from ._ledger import Entry, Ledger
from ._locks import fork_safe_lock
from ._log import Log
from ._opening import build_storage
from ._parts import decide_in_parts, settle_in_parts
from ._policy import NEVER, Algorithm, Charge, Meter, Policy, Receipt, Standing, costless
from ._rate import DAY, MAX_DEBT, SECOND, Rate, in_seconds
from ._rule import keywords_of
from ._settling import as_only_a_look
from ._text import canonical, digest

__all__ = [
    "DAY",
    "MAX_DEBT",
    "NEVER",
    "SECOND",
    "Algorithm",
    "AsyncStorage",
    "Blocking",
    "Charge",
    "CircuitChanged",
    "Clock",
    "Config",
    "Context",
    "Decided",
    "Decider",
    "Emitter",
    "Entry",
    "Event",
    "Hooks",
    "KeyResolver",
    "KeyUnavailable",
    "Ledger",
    "Log",
    "Meter",
    "NamedKeyResolver",
    "Policy",
    "Rate",
    "Receipt",
    "RuleOption",
    "Sharded",
    "Standing",
    "Storage",
    "StorageFailed",
    "StorageSettings",
    "as_only_a_look",
    "between",
    "build_storage",
    "canonical",
    "costless",
    "decide_in_parts",
    "digest",
    "fork_safe_lock",
    "in_seconds",
    "keywords_of",
    "setting",
    "settle_in_parts",
    "shown_key",
    "unknown_name",
    "without_loop",
]
