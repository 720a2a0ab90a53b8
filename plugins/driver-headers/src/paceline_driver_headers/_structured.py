"""Reading structured fields (RFC 9651). What is malformed is ignored, as the drafts ask."""

from typing import Any, TypeAlias

Item: TypeAlias = tuple[Any, dict[str, Any]]

_LONGEST_FIELD = 16_384


def parse_list(value: str | None) -> list[Item]:
    return _parse(value, "list") or []


def parse_dictionary(value: str | None) -> dict[str, Any]:
    """Return the members without their parameters."""
    return {key: member for key, (member, _) in (_parse(value, "dictionary") or {}).items()}


def count(value: object) -> int | None:
    return value if type(value) is int and value >= 0 else None


def name_of(value: object) -> str | None:
    from http_sf import Token

    return str(value) if isinstance(value, str | Token) else None


def _parse(value: str | None, kind: str) -> Any:
    import http_sf  # only a reader pays for it

    if not value or len(value) > _LONGEST_FIELD:
        return None
    try:
        return http_sf.parse(value.encode("ascii"), tltype=kind)
    except (ValueError, OverflowError):
        return None
