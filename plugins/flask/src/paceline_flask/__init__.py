"""Paceline for Flask."""

from ._handlers import check, get_decision
from ._install import install

__all__ = ["check", "get_decision", "install"]
