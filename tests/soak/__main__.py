"""Loads a two-worker app from several processes while its Redis servers are made to fail.

Calm and trouble alternate. Each spell has fresh keys, so each calm one must be exact.
"""

import argparse
import http.client
import json
import multiprocessing
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil

from tests.soak.troubles import SETUPS
from tests.support.uvicorn import serving

LIMIT, KEYS, CLIENTS, THREADS = 20, 30, 3, 4
MOST_GROWTH = 1.1


def load(port, spell, seconds):
    """One client process. Returns `(key, status, degraded, seconds)` for each request."""

    def on_one_connection(_):
        answers, deadline = [], time.monotonic() + seconds
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            while time.monotonic() < deadline:
                key = f"{spell}-{random.randrange(KEYS)}"
                connection.request("GET", f"/{random.choice(['sync', 'async'])}/{key}")
                response = connection.getresponse()
                body = response.read()
                facts = json.loads(body) if response.status < 500 else {}
                answers.append(
                    (key, response.status, facts.get("degraded"), facts.get("seconds", 0))
                )
        return answers

    with ThreadPoolExecutor(THREADS) as pool:
        return [each for answers in pool.map(on_one_connection, range(THREADS)) for each in answers]


def footprint(server):
    """The workers' megabytes and sockets."""
    workers = psutil.Process(server.pid).children()
    memory = sum(worker.memory_info().rss for worker in workers) / 2**20
    return round(memory), sum(len(worker.net_connections()) for worker in workers)


def soak(name, rounds, seconds, clients):
    totals, slowest = Counter(), 0
    with SETUPS[name]() as (url, troubles):
        variables = {"RATE_LIMIT_STORAGE": url, "RATE_LIMIT_CIRCUIT_RECOVERY": "1"}
        with serving("tests.soak.app:app", **variables) as server:

            def spell(trouble=None):
                nonlocal slowest
                totals["spells"] += 1
                job = clients.starmap_async(
                    load, [(server.port, totals["spells"], seconds)] * CLIENTS
                )
                if trouble:
                    trouble()
                answers = [answer for each in job.get() for answer in each]
                slowest = max(slowest, *(answer[3] for answer in answers))
                totals["requests"] += len(answers)
                totals["5xx"] += sum(status >= 500 for _, status, _, _ in answers)
                totals["degraded"] += sum(bool(degraded) for _, _, degraded, _ in answers)
                return answers

            def calm():
                for _ in range(10):
                    if not any(degraded for _, _, degraded, _ in spell()):
                        break
                else:
                    sys.exit(f"{name} did not recover:\n{server.log()}")
                admitted = Counter(key for key, status, _, _ in spell() if status == 200)
                totals["beyond"] += sum(max(0, count - LIMIT) for count in admitted.values())
                totals["keys at the limit"] += sum(count >= LIMIT for count in admitted.values())

            # The first round fills the pools, so growth is counted from its end.
            footprints = []
            calm()
            for _ in range(1 + rounds):
                for trouble in troubles:
                    spell(trouble)
                    calm()
                footprints.append(footprint(server))
            first, last = footprints[0], footprints[-1]

    print(
        f"| {name} | {totals['requests']} | {totals['degraded']} | {totals['5xx']} "
        f"| {totals['beyond']} | {slowest:.2f} s | {first[0]}, {last[0]} | {first[1]}, {last[1]} |",
        flush=True,
    )
    flat = last[0] <= first[0] * MOST_GROWTH and last[1] <= first[1] + CLIENTS * THREADS
    return flat and totals["keys at the limit"] and not (totals["5xx"] or totals["beyond"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setups", nargs="*", default=list(SETUPS))
    parser.add_argument("--rounds", type=int, default=2, help="times through the troubles again")
    parser.add_argument("--seconds", type=float, default=2, help="the length of a spell")
    arguments = parser.parse_args()
    print(
        "| Setup | Requests | Degraded | 5xx | Beyond the limit while healthy | Slowest decision "
        "| MB at start, end | Sockets at start, end |\n|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    with multiprocessing.get_context("fork").Pool(CLIENTS) as clients:
        passed = [
            soak(name, arguments.rounds, arguments.seconds, clients) for name in arguments.setups
        ]
    sys.exit(0 if all(passed) else "the soak failed")


main()
