"""What emitters are told."""

from typing import Literal, NamedTuple, TypeAlias

from ._decision import Decision


class Decided(NamedTuple):
    """A call to the storage that could spend. A request with a late identity makes two."""

    decision: Decision
    seconds: float


class StorageFailed(NamedTuple):
    domain: str
    error: Exception


class CircuitChanged(NamedTuple):
    domain: str
    state: Literal["closed", "open", "half-open"]


Event: TypeAlias = Decided | StorageFailed | CircuitChanged
