"""Lines in the common and combined formats, as nginx and Apache write them."""

import re

from .fields import ADDRESS, NO_REQUEST, Hit, Unreadable, app_path, http_method, microseconds

_QUOTED = r'[^"\\]*+(?:\\.[^"\\]*+)*+'
_HEAD = (
    r"(?:[\w.-]++:\d++ (?!- ))?"  # Apache's vhost_combined
    rf"({ADDRESS}) \S++ (.*?) \[([^\[\]]*+)\] "
)
_REQUEST = r'"([A-Za-z_-]++) ([^ "\\]*+(?:\\.[^ "\\]*+)*+)(?: HTTP/[\d.]++)?" (\d{3})\b'
_FORWARDED = rf'(?: \S++ "{_QUOTED}" "{_QUOTED}" "([^"]*+)")?'  # as in nginx's `main`
_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|.)", re.DOTALL)
_C_ESCAPES = {b"b": b"\b", b"n": b"\n", b"r": b"\r", b"t": b"\t", b"v": b"\v"}


class CommonFormat:
    def __init__(self, behind_proxy: bool) -> None:
        self._match = re.compile(_HEAD + _REQUEST + (_FORWARDED if behind_proxy else "()")).match

    def read(self, line: str) -> Hit:
        match = self._match(line)
        if match is None:
            raise Unreadable(_fault(line))
        peer, user, stamp, method, target, status, forwarded = match.groups()
        if "\\" in line:
            user, target = _unescaped(user), _unescaped(target)
        # Apache writes a name that is given but empty as two quotes.
        who = peer, None if user in ("-", '""') else user, forwarded or None
        return microseconds(stamp), who, http_method(method), app_path(target), int(status)


def _unescaped(text: str) -> str:
    """nginx writes a byte as `\\xHH`. So does Apache, but for quotes, backslashes and spaces."""

    def original(escape: re.Match[bytes]) -> bytes:
        code = escape[1]
        return bytes([int(code[1:], 16)]) if len(code) == 3 else _C_ESCAPES.get(code, code)

    return _ESCAPE.sub(original, text.encode()).decode(errors="replace")


def _fault(line: str) -> str:
    if re.match(rf'{_HEAD}"{_QUOTED}" \d{{3}}', line):
        return NO_REQUEST
    if re.match(r'[^\[]*+\[[^\]]*+\] "', line):
        return "it does not start with an address, an identity and a user"
    return "it is not in the common, combined or JSON format"
