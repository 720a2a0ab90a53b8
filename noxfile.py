"""The project's tasks. `nox` alone runs every check."""

from pathlib import Path

import nox

nox.needs_version = ">=2025.2"
nox.options.sessions = ["lint", "types", "tests"]

PROJECT = nox.project.load_toml()
DISTRIBUTIONS = [Path("core"), *sorted(Path("plugins").iterdir())]
OLD_FASTAPI = "fastapi<0.137"  # from before included routers were kept whole


def install(session: nox.Session, *groups: str) -> None:
    """Install every distribution from this checkout, and some dependency groups."""
    editable = [f"--editable={path}" for path in DISTRIBUTIONS]
    session.install(*editable, *nox.project.dependency_groups(PROJECT, *groups))


@nox.session
def demo(session: nox.Session) -> None:
    """Start the example app, call it until it refuses, and stop it."""
    install(session, "demo")
    session.run("python", "docs/examples/demo.py")


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, and which package imports which."""
    install(session, "lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports")


@nox.session
def types(session: nox.Session) -> None:
    """Run strict mypy on the source."""
    install(session, "types")
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests, then those of the FastAPI adapter again on an old FastAPI."""
    install(session, "tests")
    session.run("pytest", *session.posargs)
    if not session.posargs:
        older = session.create_tmp()
        session.install("--no-deps", "--upgrade", "--target", older, OLD_FASTAPI)
        session.run("pytest", "tests/plugins/fastapi", env={"PYTHONPATH": older})


@nox.session
def bench(session: nox.Session) -> None:
    """Time Paceline beside its peers. It needs redis-server."""
    install(session, "bench")
    session.run("python", "-m", "tests.benchmarks", *session.posargs)
