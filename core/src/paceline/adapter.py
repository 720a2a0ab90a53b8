"""The public names for authors of framework adapters."""

from ._blocking import awaited, without_loop
from ._gate import Gate, Route
from ._http.cors import EXPOSE_HEADERS
from ._http.exchange import EXCHANGE_KEY, Exchange
from ._http.handlers import HandlerCalls
from ._http.request import LiveRequest, UserSource, user_id
from ._http.site import Site, methods_text
from ._marks import Marks, entries_from, marks_on
from ._paths import PathIndex
from ._request import Headers, NotYetKnown
from ._rule import Rules

__all__ = [
    "EXCHANGE_KEY",
    "EXPOSE_HEADERS",
    "Exchange",
    "Gate",
    "HandlerCalls",
    "Headers",
    "LiveRequest",
    "Marks",
    "NotYetKnown",
    "PathIndex",
    "Route",
    "Rules",
    "Site",
    "UserSource",
    "awaited",
    "entries_from",
    "marks_on",
    "methods_text",
    "user_id",
    "without_loop",
]
