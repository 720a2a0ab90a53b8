"""A FastAPI app under one uvicorn worker and wrk, with 64 connections and 5,000 callers"""

import os
import re
import shutil
import subprocess
import tempfile

from fastapi import FastAPI, Request, Response

from tests.support.uvicorn import serving

RATE = "10000/hour"

# uvicorn takes the caller's address from this header, as wrk is on loopback.
SCRIPT = """
local requests, turn = {}, 0
function init()
  for n = 1, 5000 do
    local address = string.format('11.0.%d.%d', n / 256, n % 256)
    requests[n] = wrk.format('GET', '/', { ['X-Forwarded-For'] = address })
  end
end
function request()
  turn = turn % #requests + 1
  return requests[turn]
end
"""


def app_from_environment():
    app, url = FastAPI(), os.environ["STORAGE"]

    async def hello(request: Request, response: Response):
        return "hello"

    match os.environ["LIMITER"]:
        case "paceline":
            import paceline_fastapi
            from paceline import Limiter, limit

            paceline_fastapi.install(app, Limiter(url))
            hello = limit(RATE)(hello)
        case "slowapi":
            import slowapi.util

            app.state.limiter = slowapi.Limiter(
                slowapi.util.get_remote_address,
                headers_enabled=True,
                strategy="moving-window",
                storage_uri=url,
            )
            hello = app.state.limiter.limit(RATE)(hello)
    app.get("/")(hello)
    return app


def load(url, script, seconds):
    command = ["wrk", "-t1", "-c64", f"-d{seconds}s", "--latency", "-s", script, url]
    output = subprocess.check_output(command, text=True)
    assert "Non-2xx" not in output, output
    p99, unit = re.search(r"99%\s+([\d.]+)(us|ms|s)", output).groups()
    rate = re.search(r"Requests/sec:\s+([\d.]+)", output)[1]
    return float(rate), float(p99) * {"us": 0.001, "ms": 1, "s": 1000}[unit]


def rows(redis):
    if shutil.which("wrk") is None:
        yield "Skipped: wrk is not installed."
        return
    yield "| Limiter | Requests a second | p99, ms |\n|---|--:|--:|"
    setups = {"None": ("", "")} | {
        f"{limiter}, {place}": (limiter, url)
        for place, url in (("memory", "memory://"), ("Redis", redis.url))
        for limiter in ("paceline", "slowapi")
    }
    with tempfile.NamedTemporaryFile("w") as script:
        print(SCRIPT, file=script, flush=True)
        for name, (limiter, url) in setups.items():
            app = f"--factory {__name__}:app_from_environment"
            with serving(app, workers=1, LIMITER=limiter, STORAGE=url) as server:
                load(server.url, script.name, 1)
                # Long, or the p99 would show only how slowly a busy server accepts connections.
                rate, p99 = load(server.url, script.name, 25)
            yield f"| {name} | {rate:,.0f} | {p99:.0f} |"
