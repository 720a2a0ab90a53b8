"""Paceline for FastAPI and Starlette."""

from ._dependency import RateLimit
from ._install import install

__all__ = ["RateLimit", "install"]
