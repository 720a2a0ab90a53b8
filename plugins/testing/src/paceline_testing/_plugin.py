"""The entry point for Paceline."""

from collections.abc import Callable

from paceline import hookimpl
from paceline.plugin import Context, Storage

from ._sandbox import Sandbox, Switch


@hookimpl
def paceline_storage_wrappers() -> dict[str, Callable[[Storage, Context], Storage]]:
    return {"sandbox": lambda storage, context: Switch(storage) if Sandbox.available else storage}
