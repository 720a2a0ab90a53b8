"""The project's tasks. `nox` alone runs every check."""

import os
import shutil
from pathlib import Path

import nox

nox.needs_version = ">=2025.2"
nox.options.sessions = ["lint", "types", "tests", "docs", "build"]

PROJECT = nox.project.load_toml()
DISTRIBUTIONS = [Path("core"), *sorted(Path("plugins").iterdir())]
OLD_FASTAPI = "fastapi<0.137"  # from before included routers were kept whole
ON_FASTAPI = ["tests/adapters", "tests/plugins", "-k", "fastapi or test_publishing"]
PYTEST = ["pytest", "--numprocesses=2", "--dist=loadfile"]


def group(name: str) -> tuple[str, ...]:
    return nox.project.dependency_groups(PROJECT, name)


def install(session: nox.Session, *others: str, paths: list[Path] = DISTRIBUTIONS) -> None:
    """Install distributions from this checkout, all in one command, so that none is fetched."""
    session.install("editables", "hatchling")
    session.install("--no-build-isolation", *(f"--editable={path}" for path in paths), *others)


@nox.session
def demo(session: nox.Session) -> None:
    """Start the example app, call it until it refuses, and stop it."""
    plugins = [Path("plugins", name) for name in ("asgi", "breaker", "fastapi", "sqlite")]
    install(session, *group("demo"), paths=[Path("core"), *plugins])
    session.run("python", "docs/examples/demo.py")


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, and which package imports which."""
    session.install(*group("lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    sources = os.pathsep.join(str(path / "src") for path in DISTRIBUTIONS)
    session.run("lint-imports", env={"PYTHONPATH": sources})


@nox.session
def types(session: nox.Session) -> None:
    """Run strict mypy on the source."""
    install(session, *group("types"))
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests, then those that involve FastAPI again on an old one."""
    install(session, *group("tests"))
    session.run(*PYTEST, *session.posargs)
    if not session.posargs:
        older = session.create_tmp()
        session.install("--no-deps", "--upgrade", "--target", older, OLD_FASTAPI)
        session.run(*PYTEST, *ON_FASTAPI, env={"PYTHONPATH": str(Path(older).resolve())})


@nox.session
def oldest(session: nox.Session) -> None:
    """Run the tests on the oldest redis-py and frameworks that the plugins allow."""
    install(session, *group("tests"), *group("oldest"))
    session.run(*PYTEST, *session.posargs)


@nox.session
def docs(session: nox.Session) -> None:
    """Build the manual into site/."""
    session.install(*group("docs"))
    session.run("mkdocs", "build", "--strict", env={"NO_MKDOCS_2_WARNING": "1"})


@nox.session
def build(session: nox.Session) -> None:
    """Build each distribution into dist/, and try them as a user would install them."""
    session.install(*group("build"))
    shutil.rmtree("dist", ignore_errors=True)
    for path in DISTRIBUTIONS:
        session.run("python", "-m", "build", "--no-isolation", "--outdir=dist", path, silent=True)
    session.run("pytest", "--confcutdir=tests/packaging", "tests/packaging")


@nox.session
def bench(session: nox.Session) -> None:
    """Time Paceline beside its peers. It needs redis-server."""
    install(session, *group("bench"))
    session.run("python", "-m", "tests.benchmarks", *session.posargs)


@nox.session
def soak(session: nox.Session) -> None:
    """Load an app while its Redis servers are made to fail. It needs redis-server."""
    install(session, *group("tests"), "psutil")
    session.run("python", "-m", "tests.soak", *session.posargs)
