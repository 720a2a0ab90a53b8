"""The entry point."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

from paceline import ConfigError, hookimpl
from paceline.plugin import Context, Emitter, fork_safe_lock

from ._settings import Metrics, Statsd

_LOCK = fork_safe_lock()


@hookimpl
def paceline_settings() -> dict[str, type]:
    return {"metrics": Metrics, "statsd": Statsd}


@hookimpl
def paceline_emitters() -> dict[str, Callable[[Context], Emitter]]:
    return {name: partial(build, name) for name in ("log", "opentelemetry", "prometheus", "statsd")}


def build(name: str, context: Context, **destination: object) -> Emitter:
    """Build an emitter, and only now import its library."""
    try:
        module = import_module(f"._{name}", __package__)
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"the {name} emitter needs {error.name}, which comes with the {name!r} extra "
            f"(paceline-telemetry[{name}])"
        ) from None
    with _LOCK:  # limiters share what they register, so they are built one at a time
        emitter: Emitter = module.emitter(context, **destination)
    return emitter
