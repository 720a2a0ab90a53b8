"""Writing an app's limits into the OpenAPI 3 document that its framework generates."""

from collections.abc import Mapping, Sequence
from typing import Any

from paceline import Decision
from paceline.driver import Driver, Responder, Served
from paceline.plugin import SECOND, Context
from paceline_driver_extension import ExtensionDriver

from ._allowances import declarations
from ._conventions import Conventions, samples

_RESPONSE = "TooManyRequests"
_PROBLEM = {"type": "about:blank", "title": "", "status": 429, "detail": ""}
_TYPES = {str: "string", int: "integer", float: "number", dict: "object", bool: "boolean"}


def publish(
    document: dict[str, Any],
    served: Sequence[Served],
    own_body: bool,
    conventions: Conventions,
    context: Context,
) -> None:
    limited = [each for each in served if each.rules]
    if not limited:
        return
    driver = conventions.main
    if driver is None or type(driver).describe is Driver.describe:
        driver = ExtensionDriver({})
    thresholds = declarations(limited, driver)
    responder = Responder(context)
    components = document.setdefault("components", {})
    # One 429 serves every operation, so it lists each header that any of them sends.
    refusal_headers: dict[str, Any] = {}
    for each in limited:
        refusal_headers |= _headers(components, responder, each, allowed=False)
    refusal = {"description": "Too many requests.", "headers": refusal_headers}
    if not own_body:
        refusal["content"] = {"application/problem+json": {"schema": _body_schema(conventions)}}
    reference = _component(components, "responses", _RESPONSE, refusal)

    for each in limited:
        operation = document["paths"][each.path][each.method.lower()]
        _add(operation, driver.describe(thresholds[each.method, each.path]))
        responses = operation.setdefault("responses", {})
        headers = _headers(components, responder, each, allowed=True)
        for status, response in responses.items():
            _add_headers(response, refusal_headers if str(status) == "429" else headers)
        responses.setdefault("429", dict(reference))


def _headers(
    components: dict[str, Any], responder: Responder, served: Served, allowed: bool
) -> dict[str, Any]:
    """Ask the responder itself, so that the document cannot differ from what is sent."""
    charges = [("", rule.policy, 1) for rule in served.rules]
    standings = [(0 if allowed else SECOND, 0, SECOND)] * len(charges)
    decision = Decision(allowed, charges, standings, now=0)
    return {
        name: _component(components, "headers", name, {"schema": {"type": _type_of(value)}})
        for name, value in responder.headers(decision, {})
        if name != "Cache-Control"
    }


def _type_of(value: str) -> str:
    if value.isdigit():
        return "integer"
    return "number" if value.replace(".", "", 1).isdigit() else "string"


def _component(components: dict[str, Any], kind: str, name: str, value: Any) -> dict[str, str]:
    """Return a `$ref` to a component, under a name that the app has not given to another."""
    named = components.setdefault(kind, {})
    while named.setdefault(name, value) != value:
        name += "_"
    return {"$ref": f"#/components/{kind}/{name}"}


def _body_schema(conventions: Conventions) -> dict[str, Any]:
    body: dict[str, Any] = dict(_PROBLEM)
    for driver in conventions.body_writers:
        body |= driver.write_body(samples(driver))
    return _schema_of(body)


def _schema_of(value: Any) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": _TYPES.get(type(value), "array")}
    if isinstance(value, dict):
        schema["properties"] = {key: _schema_of(member) for key, member in value.items()}
    return schema


def _add_headers(response: dict[str, Any], headers: Mapping[str, Any]) -> None:
    if headers and "$ref" not in response:
        own = response.get("headers") or {}
        taken = {name.lower() for name in own}
        response["headers"] = own | {
            k: dict(v) for k, v in headers.items() if k.lower() not in taken
        }


def _add(target: dict[str, Any], members: Mapping[str, Any]) -> None:
    """Merge, and copy on the way down, since the app's own objects may be shared."""
    for key, value in members.items():
        if isinstance(value, Mapping) and isinstance(target.get(key), Mapping):
            target[key] = dict(target[key])
            _add(target[key], value)
        else:
            target[key] = value
