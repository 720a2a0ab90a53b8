"""The app under the soak. Each answer says how it was decided."""

from time import perf_counter

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from paceline import Limiter, Rule

RULES = [Rule("20/year", algorithm="sliding_window"), "1000/year"]

limiter = Limiter.from_config()
app = FastAPI()


def answer(decision, start):
    facts = {"degraded": decision.degraded, "seconds": perf_counter() - start}
    return JSONResponse(facts, 200 if decision else 429)


@app.get("/async/{key}")
async def on_the_loop(request: Request):
    start = perf_counter()
    return answer(await limiter.aio.attempt(request.path_params["key"], RULES), start)


@app.get("/sync/{key}")
def on_a_thread(request: Request):
    start = perf_counter()
    return answer(limiter.attempt(request.path_params["key"], RULES), start)
