"""httpx transports that pace outbound calls under limits that all workers share."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["AsyncPacedTransport", "PacedTransport"]

if TYPE_CHECKING:
    from ._transports import AsyncPacedTransport, PacedTransport
else:

    def __getattr__(name: str) -> object:
        """Every limiter loads this package for its entry point, and most have no use for httpx."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("._transports", __name__), name)
