import json
from pathlib import Path

import pytest

from paceline import ConfigError, Limiter
from tests.plugins.openapi.apps import admitted, client_of
from tests.plugins.openapi.documents import EXTENSION, document, limited

FORMAT_1 = Path(__file__).with_name("format_1.toml")


@pytest.fixture(autouse=True)
def _configured(write):
    write("api", document({"GET /a": limited("1/d"), "GET /b": limited("2/d")}))
    write("paceline.toml", {"openapi": {"document": "api", **EXTENSION}})


def test_format_1_still_opens():
    client = client_of(Limiter.from_config(FORMAT_1, storage="memory://"))
    paths = "/v1/posts/mine", "/v1/posts/7", "/v1/likes"
    assert [admitted(client, path) for path in paths] == [6, 1, 1]


def test_a_later_format_is_refused(write):
    write("later.toml", FORMAT_1.read_text().replace("format = 1", "format = 2"))
    with pytest.raises(ConfigError, match="reads format 1, not 2"):
        Limiter.from_config("later.toml", storage="memory://")


def test_the_output_can_be_added_to_any_configuration(write, run):
    write("whole.toml", '[storage]\nurl = "memory"\n' + run("build").stdout)
    assert admitted(client_of(Limiter.from_config("whole.toml")), "/b") == 2


def test_check_fails_on_drift_alone(write, run):
    check = "build", "-o", "rules.toml", "--check"
    assert (run(*check).exit_code, Path("rules.toml").exists()) == (1, False)
    run("build", "-o", "rules.toml")
    write("rules.toml", "\ufeff# Ours\n" + Path("rules.toml").read_text().replace("\n", "\r\n"))
    write("api", document({"GET /b": limited("2 per day"), "GET /a": limited("1/d")}))
    assert run(*check).exit_code == 0
    write("api", document({"GET /b": limited("3/d"), "GET /c": {}}))
    result = run(*check, "--json")
    assert result.exit_code == 1
    assert json.loads(result.stdout)["changes"] == [
        "removed: GET /a",
        "changed: GET /b",
        "added: GET /c",
    ]


@pytest.mark.parametrize("name", ["paceline.toml", "api"])
def test_no_other_file_is_overwritten(run, name):
    before = Path(name).read_text()
    assert run("build", "-o", name).exit_code == 2
    assert Path(name).read_text() == before


def test_a_faulty_document_builds_nothing(write, run):
    write("api", document({"GET /a": limited("gold")}))
    result = run("build", "-o", "rules.toml")
    assert ("is no threshold" in result.stderr, Path("rules.toml").exists()) == (True, False)
