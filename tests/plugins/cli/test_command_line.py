import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from paceline import ConfigError, StorageError
from paceline_cli import main, print_line, print_table

UNTRUSTED = "[red]:smile:\x1b[2J\n\u202e\ud800"
SHOWN = r"[red]:smile:\x1b[2J\n\u202e\ud800"


@pytest.fixture
def run_as_subcommand(monkeypatch):
    def run(function):
        monkeypatch.setattr(main, "_loaders", {"try_it": lambda: click.command()(function)})
        return CliRunner().invoke(main, ["try-it"], catch_exceptions=False)

    return run


@pytest.mark.parametrize("error", [ConfigError, StorageError, PermissionError])
def test_a_mistake_gets_a_message_and_no_traceback(run_as_subcommand, error):
    def fail():
        raise error("no\x1b good")

    result = run_as_subcommand(fail)
    assert (result.exit_code, result.stderr) == (2, "Error: no\\x1b good\n")


def test_text_stays_text(run_as_subcommand):
    def show():
        print_table(["Caller"], [[UNTRUSTED]])
        print_line(UNTRUSTED)

    assert run_as_subcommand(show).stdout.count(SHOWN) == 2


def test_a_misspelt_command():
    result = CliRunner().invoke(main, ["doctr"])
    assert (result.exit_code, "Did you mean 'doctor'?" in result.stderr) == (2, True)


def test_help_lists_the_commands_of_plugins():
    listed = subprocess.check_output([sys.executable, "-m", "paceline_cli", "-h"], text=True)
    assert "doctor  " in listed
    assert "build  " in listed


def test_building_a_limiter_imports_no_parser_and_no_command():
    code = "import sys, paceline; paceline.Limiter('memory://'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"yaml", "http_sf", "tomli_w", "click", "paceline_cli"} & set(modules)
