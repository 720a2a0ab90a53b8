"""Limits in an OpenAPI document's `x-` keys."""

from ._driver import OWN_KEY, ExtensionDriver
from ._paths import extension_fields
from ._thresholds import rate_text

__all__ = ["OWN_KEY", "ExtensionDriver", "extension_fields", "rate_text"]
