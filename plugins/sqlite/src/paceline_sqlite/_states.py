"""An algorithm's state as JSON: a list, with `{"array": ...}` or `{"pages": ...}` for arrays."""

import json
import sqlite3
from array import array
from typing import Any

from ._pages import PagedArray, Place

_LONGEST_INLINE = 32
_encode = json.JSONEncoder(separators=(",", ":")).encode


def load(text: str, connection: sqlite3.Connection, key: bytes, policy: str) -> Any:
    state = json.loads(text)
    for field, value in enumerate(state or ()):
        if type(value) is dict:
            if "array" in value:
                state[field] = array("q", value["array"])
            elif "pages" in value:
                state[field] = PagedArray(connection, Place(key, policy, field), *value["pages"])
    return state


def dump(state: Any, connection: sqlite3.Connection, key: bytes, policy: str) -> str:
    if state is None:
        return "null"
    values = list(state)
    for field, value in enumerate(values):
        if type(value) is array:
            if len(value) <= _LONGEST_INLINE:
                values[field] = {"array": value.tolist()}
                continue
            value = PagedArray.holding(value, connection, Place(key, policy, field))
        if type(value) is PagedArray:
            value.save()
            values[field] = {"pages": [value.start, value.stop]}
    return _encode(values)
