"""Reading a route's limits off its view, its class and its blueprints."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from flask import Flask
from flask.views import MethodView
from werkzeug.routing import Rule

from paceline.adapter import Route, marks_on, methods_text

_PLACEHOLDER = re.compile(r"<(?:(?P<converter>\w+(?:\(.*?\))?):)?(?P<name>\w+)>")


class Routes(NamedTuple):
    """What one URL rule leads to."""

    by_method: Mapping[str, Route]
    """For a class with a handler for each method."""
    otherwise: Route


def routes_of(app: Flask, rule: Rule) -> Routes:
    view = app.view_functions.get(rule.endpoint)
    cls: Any = getattr(view, "view_class", None)
    holders = [view, getattr(cls, "dispatch_request", None), cls, *_blueprints(app, rule)]
    methods = set(rule.methods or ())
    if getattr(rule, "provide_automatic_options", False):
        methods.discard("OPTIONS")
    template = _PLACEHOLDER.sub(_plain, rule.rule)
    # Converters and hosts stay in the name, since routes may differ in nothing else.
    place = _PLACEHOLDER.sub(_converted, (rule.host or rule.subdomain or "") + rule.rule)

    by_method = {}
    if cls is not None and issubclass(cls, MethodView):
        for method in methods:
            serving = "GET" if method == "HEAD" and not hasattr(cls, "head") else method
            marks = marks_on(getattr(cls, serving.lower(), None), *holders)
            by_method[method] = Route(f"{serving} {place}", template, marks)
    return Routes(
        by_method, Route(f"{methods_text(methods)} {place}", template, marks_on(*holders))
    )


def _blueprints(app: Flask, rule: Rule) -> Sequence[object]:
    """Those that hold a rule, innermost first."""
    name, found = str(rule.endpoint), []
    while name := name.rpartition(".")[0]:
        found.append(app.blueprints.get(name))
    return found


def _plain(match: re.Match[str]) -> str:
    return _converted(match) if match["converter"] == "path" else f"{{{match['name']}}}"


def _converted(match: re.Match[str]) -> str:
    return f"{{{':'.join(filter(None, (match['name'], match['converter'])))}}}"
