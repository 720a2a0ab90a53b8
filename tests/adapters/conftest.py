"""The conformance suite: each test that takes `kit` runs against every adapter."""

import importlib
from contextlib import ExitStack

import pytest

KITS = {
    "asgi": "opaque.AsgiKit",
    "litestar": "opaque.LitestarKit",
    "quart": "opaque.QuartKit",
    "wsgi": "opaque.WsgiKit",
    "wsgi-generator": "opaque.LazyWsgiKit",
    "fastapi": "fastapi.FastApiKit",
    "fastapi-sync": "fastapi.SyncFastApiKit",
    "flask": "flask.FlaskKit",
    "flask-async": "flask.AsyncFlaskKit",
    "django": "django.DjangoKit",
    "django-async": "django.AsyncDjangoKit",
    "django-sync-in-asgi": "django.SyncInAsgiDjangoKit",
    "django-async-in-wsgi": "django.AsyncInWsgiDjangoKit",
    "rest": "django.RestKit",
    "rest-in-asgi": "django.AsgiRestKit",
}


def kit_named(name, stack):
    module, cls = KITS[name].split(".")
    return getattr(importlib.import_module(f"tests.adapters.kits.{module}"), cls)(stack)


@pytest.fixture(params=KITS)
def kit(request, logs):
    with ExitStack() as stack:
        yield kit_named(request.param, stack)
