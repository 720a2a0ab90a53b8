"""The public names for authors of framework adapters."""

from ._blocking import awaited, without_loop
from ._gate import Gate, Route
from ._marks import Marks, entries_from, marks_on
from ._paths import PathIndex
from ._request import Headers
from ._rule import Rules
from ._visit import NotYetKnown, Visit

__all__ = [
    "Gate",
    "Headers",
    "Marks",
    "NotYetKnown",
    "PathIndex",
    "Route",
    "Rules",
    "Visit",
    "awaited",
    "entries_from",
    "marks_on",
    "without_loop",
]
