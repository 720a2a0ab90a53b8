import copy

import pytest
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from openapi_spec_validator import validate
from starlette.testclient import TestClient

from paceline import Limiter, Rule, exempt, limit
from paceline_fastapi import install
from tests.plugins.openapi.apps import admitted, client_of
from tests.plugins.openapi.documents import DETAILED, EXTENSION, HEADERS

NAMED = {
    "driver": "extension",
    "mapping": {
        "hour": {"limit": "x-limit.hour", "remaining": "x-limit.left"},
        "day": {"limit": "x-limit.day"},
    },
}
SECTIONS = [{"driver": "extension"}, EXTENSION, DETAILED, NAMED, EXTENSION | {"relay": HEADERS}]
REFUSAL = {"$ref": "#/components/responses/TooManyRequests"}


def shop(**section):
    app = FastAPI()

    def route(name, *marks):
        handler = (lambda name: None) if "{" in name else (lambda: None)
        for mark in marks:
            mark(handler)
        method, path = name.split()
        app.api_route(path, methods=[method])(handler)

    route("GET /own/{name:path}", limit("2/hour"), limit("9/day"))
    route("POST /own/{name:path}", limit("9/hour", burst=1))
    route("GET /login", limit("auth"))
    route("GET /reset", limit("auth", cost=2))
    route("GET /everyone", limit("2/hour", by="route"))
    route("GET /trial", exempt, limit("1/hour", shadow=True))
    route("GET /plain")
    route("GET /health", exempt)
    limiter = Limiter("memory://", config={"openapi": section})
    limiter.define("auth", "3/hour")
    install(app, limiter, "10/day")
    return app


def admissions(client):
    calls = "/own/a", "POST /own/a", "/reset", "/login", "/everyone", "/trial", "/plain", "/health"
    return [admitted(client, call) for call in calls]


@pytest.mark.parametrize("section", SECTIONS)
def test_the_document_is_valid_healthy_and_enforces_the_same_limits(section, doctor, enforcing):
    app = shop(**section)
    published = TestClient(app).get("/openapi.json").json()
    validate(published)
    report = doctor(published, **section)
    assert (report["findings"], report["summary"]["distinct_429"]) == ([], 1)
    expected = [2, 1, 1, 1, 2, 6, 3, 6]
    assert admissions(TestClient(shop())) == expected
    assert admissions(client_of(enforcing(published, **section))) == expected


def test_limited_operations_get_the_429_and_the_headers_that_are_sent():
    app = shop(**HEADERS)
    published = app.openapi()
    responses = {path: item["get"]["responses"] for path, item in published["paths"].items()}
    assert [path for path in responses if "429" not in responses[path]] == ["/trial", "/health"]
    assert responses["/login"]["429"] == REFUSAL
    sent = {name for name in TestClient(app).get("/login").headers if "limit" in name}
    assert set(map(str.lower, responses["/login"]["200"]["headers"])) == sent
    refusal = published["components"]["responses"]["TooManyRequests"]
    assert set(map(str.lower, refusal["headers"])) == sent | {"retry-after"}
    assert copy.deepcopy(published) == app.openapi()


def test_thresholds_go_where_the_mapping_says():
    operation = shop(**NAMED).openapi()["paths"]["/own/{name}"]["get"]
    assert operation["x-limit"] == {"hour": 2, "day": 9}


def test_a_rule_that_a_function_decides_gets_a_429_and_no_threshold():
    app = FastAPI()
    app.get("/a")(limit(Rule("1/s", when=bool))(lambda: None))
    install(app, Limiter("memory://"))
    operation = app.openapi()["paths"]["/a"]["get"]
    assert operation["responses"]["429"] == REFUSAL
    assert not [key for key in operation if key.startswith("x-")]


def test_an_app_keeps_its_own_429_and_its_own_generator():
    app, own = FastAPI(), {429: {"description": "Ours"}}
    app.get("/a", responses=own)(lambda: None)
    install(app, Limiter("memory://"), "9/s")
    app.openapi = lambda: get_openapi(title="Custom", version="1", routes=app.routes)
    refusal = TestClient(app).get("/openapi.json").json()["paths"]["/a"]["get"]["responses"]["429"]
    assert (refusal["description"], "Retry-After" in refusal["headers"]) == ("Ours", True)
    assert own == {429: {"description": "Ours"}}


def test_it_can_be_turned_off():
    assert "429" not in str(shop(publish=False).openapi())
