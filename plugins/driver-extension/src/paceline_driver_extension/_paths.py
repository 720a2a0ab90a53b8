"""Dotted paths into `x-` keys, in any letter case."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeAlias

from paceline import ConfigError
from paceline.driver import Field, Scope

Path: TypeAlias = tuple[str, ...]

# Other extensions can hold whole schemas, which may refer to themselves.
_MAX_DEPTH = 8
_MAX_FIELDS_PER_KEY = 512


def reach(scope: Scope, path: Path) -> tuple[Field, bool] | None:
    """Follow a path. Return where it ended, and whether that is its end or a value in its way."""
    holder = scope
    for depth, wanted in enumerate(path, 1):
        key = wanted if wanted in holder else _spelt_otherwise(holder, wanted)
        if key is None:
            return None
        if depth == len(path) or not isinstance(inner := holder[key], Mapping):
            return Field(".".join(path[:depth]), holder, key), depth == len(path)
        holder = inner
    return None


def value_at(body: Any, path: Path) -> Any:
    match reach(body, path) if isinstance(body, Mapping) else None:
        case (field, True):
            return field.holder[field.key]
    return None


def put(target: dict[str, Any], path: Path, value: object) -> None:
    for key in path[:-1]:
        target = target.setdefault(key, {})
    target[path[-1]] = value


def extension_fields(scope: Scope) -> list[Field]:
    """List the values under a scope's `x-` keys, and the `x-` members of its 429's body."""
    found = _under_extensions(scope, ())
    response = _inner(scope, "responses", "429")
    content = _inner(response, "content")
    for body in (response, *(_inner(content, media_type) for media_type in content)):
        found += _under_extensions(_inner(body, "schema", "properties"), ("properties",))
    return found


def _under_extensions(holder: Scope, between: Sequence[str]) -> list[Field]:
    return [
        field
        for key in holder
        if key[:2].lower() == "x-"
        for field in islice(_leaves(Field(key, holder, key), between, 1), _MAX_FIELDS_PER_KEY)
    ]


def _leaves(field: Field, between: Sequence[str], depth: int) -> Iterator[Field]:
    inner = _inner(field.holder, field.key, *between) if depth < _MAX_DEPTH else {}
    if not inner:
        yield field
    for key in inner:
        yield from _leaves(Field(f"{field.name}.{key}", inner, key), between, depth + 1)


def _inner(holder: Any, *keys: str) -> Scope:
    try:
        for key in keys:
            holder = holder.get(key) if isinstance(holder, Mapping) else None
    except ConfigError:  # a broken $ref matters only where a mapped path leads through it
        return {}
    return holder if isinstance(holder, Mapping) else {}


def _spelt_otherwise(holder: Scope, wanted: str) -> str | None:
    wanted = wanted.lower()
    return next((key for key in holder if key.lower() == wanted), None)
