"""An app whose /metrics adds up all of its workers.

export PROMETHEUS_MULTIPROC_DIR=$(mktemp -d) RATE_LIMIT_STORAGE=redis://localhost:6379/1
uvicorn --app-dir docs/examples --workers 2 telemetry_app:app
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest, multiprocess

import paceline_fastapi
from paceline import Limiter, limit


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    yield
    multiprocess.mark_process_dead(os.getpid())  # its circuit no longer counts


app = FastAPI(lifespan=lifespan)
limiter = Limiter.from_config({"telemetry": {"emitters": ["prometheus"]}})


@app.get("/search")
@limit("20/hour", name="search")
def search() -> list[str]:
    return ["a result"]


@app.get("/health")
def health() -> dict[str, int]:
    return {"worker": os.getpid()}


@app.get("/metrics")
def metrics() -> Response:
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


paceline_fastapi.install(app, limiter)
