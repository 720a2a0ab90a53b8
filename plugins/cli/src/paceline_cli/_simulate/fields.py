"""The fields of a logged request, whatever the format of its line."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import TypeAlias
from urllib.parse import unquote

from paceline.plugin import SECOND

Who: TypeAlias = tuple[str, str | None, str | None]
"""The peer, the user and the forwarding header."""
Hit: TypeAlias = tuple[int, Who, str, str, int]
"""`(time, who, method, path, status)`, the time in microseconds. A log makes millions."""

ADDRESS = r"[0-9a-fA-F:.\[\]]++(?:%\w+)?|unix:|-"
"""nginx writes `unix:` for a peer on a Unix socket."""

NO_REQUEST = "it holds no HTTP request"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_COMMON_TIME = re.compile(r"\[?(\d\d?)/([A-Za-z]{3})/(\d{4}):([\d:.]+) ?([+-]\d\d:?\d\d)?\]?")
_ORIGIN = re.compile(r"https?://[^/]*", re.IGNORECASE)
_EARLIEST, _LATEST = 10**8 * SECOND, 10**10 * SECOND  # 1973 to 2286


class Unreadable(Exception):
    """Its argument says why, and never quotes the line, which may hold a secret."""


@lru_cache(maxsize=4096)
def microseconds(stamp: str | float) -> int:
    """Read a time in the common log format or ISO 8601, or as a number since the epoch."""
    try:
        if not isinstance(stamp, str) or stamp.replace(".", "", 1).isdecimal():
            return _since_epoch(float(stamp))
        if "/" in stamp and (common := _COMMON_TIME.fullmatch(stamp)):
            day, month, year, clock, zone = common.groups("")
            stamp = f"{year}-{_MONTHS.index(month.lower()) + 1:02}-{day:0>2}T{clock}{zone}"
        moment = datetime.fromisoformat(stamp)
        time = ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND
    except (ValueError, OverflowError):
        time = 0
    if not _EARLIEST <= time < _LATEST:
        raise Unreadable("its time cannot be read")
    return time


@lru_cache(maxsize=256)
def http_method(text: str) -> str:
    if not re.fullmatch(r"\s*[A-Za-z_-]+\s*", text):
        raise Unreadable(NO_REQUEST)
    return text.strip().upper()


def app_path(target: str) -> str:
    """Return the path of a request's target as an app sees it: decoded, and with no query."""
    path = target.partition("?")[0]
    if not path.startswith("/") and (origin := _ORIGIN.match(path)):
        path = path[origin.end() :] or "/"
    return unquote(path) if "%" in path else path


def _since_epoch(number: float) -> int:
    """Seconds, milli-, micro- and nanoseconds lie so far apart that size tells the unit."""
    for scale in SECOND, 1000, 1, 0.001:
        if _EARLIEST <= number * scale < _LATEST:
            return round(number * scale)
    raise ValueError(number)
