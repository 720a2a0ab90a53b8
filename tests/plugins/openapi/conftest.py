import json
from pathlib import Path

import pytest
import tomli_w
from click.testing import CliRunner

from paceline import Limiter
from paceline_cli import main
from tests.support.clock import Clock


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch, logs):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


@pytest.fixture
def write():
    def write(name, content):
        if not isinstance(content, str | bytes):
            content = tomli_w.dumps(content) if name.endswith(".toml") else json.dumps(content)
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)

    return write


@pytest.fixture
def run():
    return lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.fixture
def doctor(write, run):
    """Returns the JSON report on a document, with the keywords as `[openapi]`."""

    def doctor(content, **section):
        write("api", content)
        if section:
            write("paceline.toml", {"openapi": section})
        result = run("doctor", "api", "--json")
        report = json.loads(result.stdout)
        assert result.exit_code == any(each["severity"] == "error" for each in report["findings"])
        return report

    return doctor


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(params=["from the document", "from built rules"])
def enforcing(request, write, run, clock):
    """Returns a limiter that enforces a document, with the keywords as `[openapi]`."""

    def enforcing(content, **section):
        write("api", content)
        section = {"document": "api", "enforce": True, **section}
        if request.param == "from built rules":
            section["built"] = "rules.toml"
        write("paceline.toml", {"openapi": section})
        if "built" in section:
            assert run("build").exit_code == 0
            Path("api").unlink()
        return Limiter.from_config("paceline.toml", storage="memory://", clock=clock)

    return enforcing
