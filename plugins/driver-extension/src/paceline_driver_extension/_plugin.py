"""The entry point."""

from paceline import hookimpl
from paceline.driver import DriverFactory

from ._driver import ExtensionDriver


@hookimpl
def paceline_drivers() -> dict[str, DriverFactory]:
    return {"extension": ExtensionDriver}
