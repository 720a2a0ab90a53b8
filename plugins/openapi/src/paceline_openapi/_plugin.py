"""The entry point."""

from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any

from paceline import hookimpl
from paceline.driver import Contract
from paceline.plugin import Context

from ._contract import OpenApiContract
from ._settings import BuiltSettings, OpenApiSettings


@hookimpl
def paceline_settings() -> dict[str, type]:
    return {"openapi": OpenApiSettings, "contract": BuiltSettings}


@hookimpl
def paceline_contracts() -> dict[str, Callable[[Context], Contract]]:
    return {"openapi": OpenApiContract}


@hookimpl
def paceline_commands() -> dict[str, Callable[[], Any]]:
    return {
        name: partial(resolve_name, f"{__package__}._commands:{name}")
        for name in ("build", "doctor")
    }
