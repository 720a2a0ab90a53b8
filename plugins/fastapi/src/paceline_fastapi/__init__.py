"""Paceline for FastAPI and Starlette."""

from paceline_asgi import acheck, check, get_decision

from ._dependency import RateLimit
from ._install import install

__all__ = ["RateLimit", "acheck", "check", "get_decision", "install"]
