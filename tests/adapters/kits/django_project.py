"""Django's settings are the process's own, so they are set up once and overridden for each app."""

from types import ModuleType

import django
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.test import override_settings

from tests.adapters.clients import AsgiClient, WsgiClient

OURS = "paceline_django.RateLimitMiddleware"

settings.configure(
    ALLOWED_HOSTS=["*"],
    SECRET_KEY="for tests",
    INSTALLED_APPS=[
        "django.contrib.auth",
        "django.contrib.contenttypes",
        "rest_framework.authtoken",
    ],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": "file:users?mode=memory&cache=shared",
        }
    },
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
    REST_FRAMEWORK={"DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"]},
    LOGGING_CONFIG=None,
)
django.setup()


def urlconf(patterns):
    module = ModuleType("urls")
    module.urlpatterns = list(patterns)
    return module


def project(patterns, **overrides):
    return override_settings(ROOT_URLCONF=urlconf(patterns), **{"MIDDLEWARE": [OURS], **overrides})


def client_for(interface):
    return AsgiClient(ASGIHandler()) if interface == "asgi" else WsgiClient(WSGIHandler())
