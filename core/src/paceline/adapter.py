"""The public names for authors of framework adapters."""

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
    "entries_from",
    "marks_on",
]
