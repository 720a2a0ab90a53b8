"""Which rules a request meets."""

import json

import pytest

from paceline import ConfigError, Rule
from tests.adapters.kits.base import ORIGIN
from tests.support.http import remaining, statuses

PREFLIGHT = {"Origin": ORIGIN, "Access-Control-Request-Method": "GET"}


def test_app_wide_rules_cover_missing_paths_with_no_key_for_each(kit):
    kit.route("/x")
    client = kit.serve([Rule("3/minute"), Rule("9/day", by="ip+route")])
    assert statuses(client, "/a", "/b") == [404, 404]
    assert len(kit.limiter._storage) == 2
    assert statuses(client, "/x", "/x", "/c") == [200, 429, 429]


def test_a_route_has_one_allowance_however_it_is_spelt(kit):
    kit.route("/users/{id}", "1/minute")
    kit.route("/free")
    client = kit.serve()
    calls = ["/users/1", "/users/2", "/users/é", "/users/{id}", "/free"]
    assert statuses(client, *calls) == [200, 429, 429, 429, 200]
    assert statuses(client, "/users/3", root="/shop") == [429]


def test_configured_routes_share_a_named_limiter(kit):
    for route in "POST /login", "POST /reset/{token}", "/about":
        kit.route(route)
    client = kit.serve(
        limiters={"auth": {"rate": "2/day"}},
        routes=[{"match": match, "rules": "auth"} for match in ("POST /login", "/reset/*")],
    )
    calls = ["POST /login", "/about", "POST /reset/a", "POST /login", "/about"]
    assert statuses(client, *calls) == [200, 200, 200, 429, 200]


def test_a_rule_that_reaches_a_request_twice_is_charged_once(kit):
    kit.defined["api"] = "5/day"
    kit.route("/", "api")
    assert remaining(kit.serve("api").get("/")) == 4


def test_head_spends_from_a_get_rule(kit):
    kit.route("/", Rule("2/minute", methods="GET"))
    assert statuses(kit.serve(), "/", "HEAD /", "HEAD /") == [200, 200, 429]


@pytest.mark.parametrize("by", ["ip", "user"])
def test_preflights_are_free_and_a_browser_can_read_the_refusal(kit, by):
    kit.route("/", Rule("2/minute", by=by))
    client = kit.serve("2/hour", users=True, cors=True)
    for status in 200, 200, 429:
        assert client.request("OPTIONS", "/", PREFLIGHT).status_code == 200
        response = client.get("/", headers={"Origin": ORIGIN, "User": "ada"})
        assert response.status_code == status
    assert response.headers.get_list("Access-Control-Allow-Origin") == [ORIGIN]
    exposed = response.headers.get_list("Access-Control-Expose-Headers", split_commas=True)
    assert {"Retry-After", "X-RateLimit-Remaining"} <= set(exposed)
    assert ("Own" in exposed) == kit.sees_routes


@pytest.mark.parametrize("headers", [{}, PREFLIGHT], ids=["plain", "claiming-to-be-a-preflight"])
def test_an_options_call_that_reaches_a_handler_counts(kit, headers):
    runs = []

    async def handler(call):
        runs.append(1)

    kit.route("OPTIONS /", handler=handler)
    assert statuses(kit.serve("1/day"), "OPTIONS /", "OPTIONS /", headers=headers) == [200, 429]
    assert len(runs) == 1


@pytest.mark.parametrize("where", ["app", "route"])
def test_a_mistake_stops_start_up(kit, where):
    mistakes = {"1/minuet": "Did you mean 'minute'", "api": "unknown limiter 'api'"}
    if not kit.always_authenticates:
        mistakes[Rule("1/s", by="user")] = "nothing says who the user is"
    for rules, cause in mistakes.items():
        kit.routes, kit.defined = [], {}
        kit.route("/", rules if where == "route" else None)
        with pytest.raises(ConfigError, match=cause):
            kit.serve(rules if where == "app" else None)


def test_an_openapi_document_is_enforced_and_relayed_under_its_base_path(kit, tmp_path):
    operation = {"x-ratelimit": "2/h", "responses": {"200": {"description": "A user."}}}
    document = {
        "openapi": "3.1.0",
        "info": {"title": "Users", "version": "1"},
        "servers": [{"url": "/v1"}],
        "paths": {"/users/{name}": {"get": operation}},
    }
    (tmp_path / "api.json").write_text(json.dumps(document))
    kit.route("/users/{id}")
    client = kit.serve(
        openapi={
            "document": str(tmp_path / "api.json"),
            "driver": "extension",
            "enforce": True,
            "mapping": {"hourly": {"limit": "x-ratelimit"}},
            "relay": {
                "driver": "headers",
                "mapping": {
                    "limit": "Calls",
                    "remaining": "Calls-Left",
                    "reset": "RateLimit-Reset",
                },
            },
        }
    )
    responses = [client.get(f"/users/{number}", root="/v1") for number in range(3)]
    assert [(each.status_code, each.headers["Calls-Left"]) for each in responses] == [
        (200, "1"),
        (200, "0"),
        (429, "0"),
    ]
