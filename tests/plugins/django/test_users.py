"""Real sessions and tokens, with users in a database."""

from types import SimpleNamespace

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command
from django.http import HttpResponse
from django.test import Client
from django.urls import include, path
from django.utils.functional import SimpleLazyObject
from rest_framework.authentication import TokenAuthentication
from rest_framework.authtoken.models import Token
from rest_framework.decorators import action, api_view, authentication_classes
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.routers import DefaultRouter
from rest_framework.views import APIView
from rest_framework.viewsets import ViewSet

from paceline import exempt, limit
from tests.adapters.kits.django_project import OURS
from tests.support.http import calls_by, statuses

SESSIONS = [
    OURS,
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]


@pytest.fixture(scope="module")
def credentials():
    """Each user's session cookie and token."""
    call_command("migrate", verbosity=0)
    found = {}
    for name in "ada", "bob":
        user, browser = User.objects.create(username=name), Client()
        browser.force_login(user)
        found[name] = SimpleNamespace(
            session={"Cookie": f"sessionid={browser.cookies['sessionid'].value}"},
            token={"Authorization": f"Token {Token.objects.create(user=user).key}"},
        )
    return found


def calls_with(client, credentials, kind, *names, path="/"):
    headers = (getattr(credentials[name], kind) if name else {} for name in names)
    return [client.get(path, headers=each).status_code for each in headers]


@limit("1/day", by="user")
def page(request):
    return HttpResponse("ok")


def test_a_session_gives_the_user(serve, credentials):
    client = serve(path("", page), MIDDLEWARE=SESSIONS)
    users = "ada", "bob", None
    assert calls_with(client, credentials, "session", *users, *users) == [200] * 3 + [429] * 3


def test_the_user_is_loaded_only_for_a_rule_that_needs_one(serve, credentials):
    def loaded(request):
        return HttpResponse(str(request.session.accessed))

    client = serve(path("", limit("9/day")(loaded)), MIDDLEWARE=SESSIONS)
    assert client.get("/", headers=credentials["ada"].session).text == "False"


def lazy_user_middleware(get_response):
    def middleware(request):
        request.user = SimpleLazyObject(lambda: user_from_header(request))
        return get_response(request)

    return middleware


def user_from_header(request):
    return User.objects.get(username=request.headers["User"])


@pytest.mark.parametrize(
    "settings",
    [
        {"MIDDLEWARE": [*SESSIONS, f"{__name__}.lazy_user_middleware"]},
        {"PACELINE_USER": f"{__name__}.user_from_header"},
    ],
    ids=["middleware-replaces-the-user", "setting"],
)
def test_the_projects_own_way_to_find_the_user(serve, credentials, settings):
    assert calls_by(serve(path("", page), **settings), "ada", "bob", "ada") == [200, 200, 429]


class WithTokens:
    authentication_classes = (TokenAuthentication,)
    permission_classes = (IsAuthenticated,)
    throttle_classes = ()


def test_rest_views_see_the_tokens_user(serve, credentials):
    @limit("1/day", by="user+route")
    class Things(WithTokens, APIView):
        def get(self, request):
            return Response("ok")

    @api_view()
    @authentication_classes([TokenAuthentication])
    @limit("1/day", by="user+route")
    def below(request):
        return Response("ok")

    @limit("1/day", by="user+route")
    @api_view()
    @authentication_classes([TokenAuthentication])
    def above(request):
        return Response("ok")

    views = {"class": Things.as_view(), "below": below, "above": above}
    client = serve(*(path(name, view) for name, view in views.items()), MIDDLEWARE=SESSIONS)
    for name in views:
        called = calls_with(client, credentials, "token", "ada", "bob", "ada", path=f"/{name}")
        assert called == [200, 200, 429]


def test_view_sets_and_their_actions(serve, credentials):
    @limit("2/day", by="user")
    class Things(WithTokens, ViewSet):
        def list(self, request, **_):
            return Response("ok")

        @exempt
        def create(self, request, **_):
            return Response("ok")

        @limit("1/day")
        @action(detail=True, methods=["get", "post"])
        @exempt
        def export(self, request, **_):
            return Response("ok")

    router = DefaultRouter()
    router.register("things", Things, basename="thing")
    client = serve(path("api/", include(router.urls)))
    calls = {
        "/api/things/": 200,
        "/api/things.json": 200,
        "HEAD /api/things/": 429,
        "POST /api/things/": 200,
        "/api/things/1/export/": 200,
        "POST /api/things/2/export/": 429,
        "/api/things/1/export.json": 429,
    }
    assert statuses(client, *calls, headers=credentials["ada"].token) == list(calls.values())
    assert statuses(client, "/api/things/", headers=credentials["bob"].token) == [200]


def answer_everything(error, context):
    return Response(status=418)


def test_a_refusal_cannot_be_swallowed_by_rest_frameworks_exception_handler(serve, credentials):
    @limit("0/day", by="user")
    class Things(WithTokens, APIView):
        def get_exception_handler(self):
            return answer_everything

    client = serve(path("", Things.as_view()))
    assert calls_with(client, credentials, "token", "ada") == [429]
