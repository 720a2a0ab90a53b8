"""Small documents and configurations."""

EXTENSION = {"driver": "extension", "mapping": {"limit": "x-limit"}}
FIELDS = ("limit", "window", "group", "by", "cost", "algorithm")
DETAILED = {"driver": "extension", "mapping": {key: f"x-limit.{key}" for key in FIELDS}}
HEADERS = {
    "driver": "headers",
    "mapping": {key: f"RateLimit-{key.title()}" for key in ("limit", "remaining", "reset")},
}


def document(operations, **root):
    """`operations` maps names such as `GET /users` to operation objects."""
    paths = {}
    for name, operation in operations.items():
        method, path = name.split()
        paths.setdefault(path, {})[method.lower()] = operation
    return {"openapi": "3.1.0", "info": {"title": "Shop", "version": "1"}, "paths": paths, **root}


def limited(threshold):
    return {"x-limit": threshold, **refusing()}


def refusing(*headers, **response):
    named = {name: {"schema": {"type": "integer"}} for name in headers}
    return {"responses": {"429": {"description": "Slow down", "headers": named, **response}}}


def codes(report):
    return [(finding["severity"], finding["code"]) for finding in report["findings"]]
