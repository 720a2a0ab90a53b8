"""What a transport is told, checked as it is built."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import attrs
from attrs.validators import optional
from httpx import Request

from paceline import ConfigError, Limiter
from paceline.driver import Driver

_LONGEST = 10**8


class Keywords(TypedDict, total=False):
    key: str | Callable[[Request], str]
    cost: int | Callable[[Request], int]
    driver: str | Driver
    mapping: Mapping[str, Any]
    max_wait: float
    jitter: float


def _seconds_from(least: float) -> Callable[[object, "attrs.Attribute[float]", object], None]:
    def check(_: object, field: "attrs.Attribute[float]", value: object) -> None:
        if not (isinstance(value, int | float) and least <= value <= _LONGEST):
            raise ConfigError(f"{field.name} must be from {least} to 10^8 seconds, not {value!r}")

    return check


@attrs.frozen(kw_only=True)
class Options:
    key: str | Callable[[Request], str] = lambda request: request.url.netloc.decode()
    cost: int | Callable[[Request], int] | None = None
    driver: str | Driver | None = None
    mapping: Mapping[str, Any] | None = None
    max_wait: float = attrs.field(default=60.0, validator=_seconds_from(0))
    jitter: float | None = attrs.field(default=None, validator=optional(_seconds_from(0.001)))

    def driver_for(self, limiter: Limiter) -> Driver | None:
        if isinstance(self.driver, str):
            return limiter.context.drivers.named(self.driver)(self.mapping or {})
        if self.mapping is not None:
            raise ConfigError('a mapping needs the name of its driver, as in driver="headers"')
        if not isinstance(self.driver, Driver | None):
            raise ConfigError(f"driver must be a name or a Driver, not {self.driver!r}")
        return self.driver
