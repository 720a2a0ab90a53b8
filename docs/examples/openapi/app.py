"""An app whose limits are all in openapi.yaml. Run it with `uvicorn app:app`."""

from pathlib import Path

from fastapi import FastAPI

import paceline_fastapi
from paceline import Limiter

app = FastAPI()
paceline_fastapi.install(app, Limiter.from_config(Path(__file__).with_name("paceline.toml")))


@app.get("/v1/orders")
def list_orders() -> list[int]:
    return [1]


@app.post("/v1/orders")
def create_order() -> int:
    return 2
