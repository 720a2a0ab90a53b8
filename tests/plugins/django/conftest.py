from contextlib import ExitStack

import pytest

from tests.adapters.kits.django_project import client_for, project


@pytest.fixture(params=["wsgi", "asgi"])
def serve(request, logs):
    """Takes URL patterns and settings, and returns a client."""
    with ExitStack() as stack:

        def serve(*patterns, **settings):
            settings.setdefault("PACELINE", {"storage": {"url": "memory://"}})
            stack.enter_context(project(patterns, **settings))
            return client_for(request.param)

        yield serve
