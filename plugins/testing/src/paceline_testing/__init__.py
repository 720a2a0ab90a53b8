"""For the tests of apps. Authors of plugins also want `paceline_testing.conformance`."""

from ._clock import FakeClock
from ._sandbox import Sandbox

__all__ = ["FakeClock", "Sandbox"]
