"""The doctor, start-up and requests, by the size of the document"""

import asyncio
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import tomli_w
import yaml

from paceline import Limiter
from paceline_asgi import RateLimitMiddleware
from tests.support.asgi import scope_for

SIZES = (20, 200, 2000)
REQUESTS = 5000
RATE = "1000000/s"
ENFORCED = {"driver": "extension", "mapping": {"limit": "x-limit"}, "enforce": True}
RELAY = {
    "driver": "headers",
    "mapping": {key: f"RateLimit-{key.title()}" for key in ("limit", "remaining", "reset")},
}


def operation():
    def response(properties):
        fields = {f"field{n}": {"type": "string", "title": "x" * 80} for n in range(properties)}
        return {"content": {"application/json": {"schema": {"properties": fields}}}}

    return {"x-limit": RATE, "responses": {"200": response(30), "429": response(3)}}


def best_seconds(work, repeats=3):
    def once():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def request_microseconds(config, rules=None):
    async def answer(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": []})

    async def discard(message):
        pass

    async def call():
        for _ in range(REQUESTS):
            await app(dict(scope), None, discard)

    app = RateLimitMiddleware(answer, Limiter("memory://", config=config), rules)
    scope = scope_for("/v1/things7/42")
    return best_seconds(lambda: asyncio.run(call()), 7) / REQUESTS * 1e6


def measure(folder, size):
    document, config, built = folder / "api.yaml", folder / "paceline.toml", folder / "rules.toml"
    paths = {f"/things{n}/{{id}}": {"get": operation()} for n in range(size)}
    content = {"openapi": "3.1.0", "servers": [{"url": "/v1"}], "paths": paths}
    document.write_text(yaml.dump(content, Dumper=yaml.CDumper))
    section = {**ENFORCED, "document": str(document)}
    config.write_text(tomli_w.dumps({"openapi": section}))

    def run(*arguments):
        command = [sys.executable, "-m", "paceline_cli", *arguments, "--config", config]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    run("build", "--output", built)
    start = partial(Limiter.from_config, storage="memory://")
    seconds = map(
        best_seconds, (partial(run, "doctor"), partial(start, config), partial(start, built))
    )
    return (
        f"| {size:,} | {document.stat().st_size / 1e6:.1f} MB "
        f"| {' | '.join(f'{each:.2f} s' for each in seconds)} "
        f"| {request_microseconds({'openapi': section}):.1f} µs |"
    )


def rows(redis):
    yield "| Operations | YAML | Doctor | Start-up | Start-up on built rules | Request |"
    yield "|--:|--:|--:|--:|--:|--:|"
    with tempfile.TemporaryDirectory() as name:
        for size in SIZES:
            yield measure(Path(name), size)
    yield "\n| With no document | Request |\n|---|--:|"
    plain = {"defaults": {"algorithm": "sliding_window"}}
    for label, config in {
        "An app-wide rule": plain,
        "With a relay": {**plain, "openapi": RELAY},
        "With `draft-12` alone": {**plain, "response": {"headers": ["draft-12"]}},
    }.items():
        yield f"| {label} | {request_microseconds(config, RATE):.1f} µs |"
