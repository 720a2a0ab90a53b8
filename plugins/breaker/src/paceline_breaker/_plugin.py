"""The entry point."""

import time
from collections.abc import Callable

from paceline import hookimpl
from paceline.plugin import Context, RuleOption, Storage

from ._circuit import Circuit
from ._degraded import Degraded
from ._settings import Resilience, parse_mode
from ._storage import BreakerStorage


@hookimpl
def paceline_settings() -> dict[str, type]:
    return {"resilience": Resilience}


@hookimpl
def paceline_rule_options() -> dict[str, RuleOption]:
    return {"on_failure": parse_mode}


@hookimpl
def paceline_storage_wrappers() -> dict[str, Callable[[Storage, Context], Storage]]:
    return {"breaker": _with_breaker}


def _with_breaker(storage: Storage, context: Context) -> Storage:
    settings = context.config[Resilience]
    if not (settings.enabled and storage.can_fail):
        return storage
    circuit = Circuit(
        settings.circuit_threshold,
        settings.circuit_recovery_seconds,
        context.clock or time.monotonic_ns,
        context.log,
    )
    # Built even where the default is "none", since a rule may still ask for it.
    fallback = context.storages.named("memory")("memory://", context)
    return BreakerStorage(
        storage, circuit, Degraded(settings, fallback, context.clock), context.log
    )
