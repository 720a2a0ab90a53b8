"""The public names for authors of drivers, and of plugins that read an API's contract."""

from ._drivers import Driver, DriverFactory, HeaderStyle

__all__ = ["Driver", "DriverFactory", "HeaderStyle"]
