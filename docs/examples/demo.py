"""Serves app.py with two workers that share a SQLite file, and calls it until it refuses."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        command = f"-m uvicorn app:app --workers 2 --port {port} --log-level warning".split()
        environment = {**os.environ, "RATE_LIMIT_STORAGE": f"sqlite:///{folder}/limits.db"}
        with subprocess.Popen(
            [sys.executable, *command], cwd=Path(__file__).parent, env=environment
        ) as server:
            try:
                call(f"http://127.0.0.1:{port}/quote")
            finally:
                server.terminate()


def call(url: str) -> None:
    print("GET /quote is limited to 5/minute, across two workers.")
    for _ in range(6):
        # A new connection each time, which either worker may take, once the server is up.
        with httpx.Client(transport=httpx.HTTPTransport(retries=7), timeout=30) as client:
            response = client.get(url)
        print(f"\n{response.status_code} {response.text}")
        for name, value in response.headers.items():
            if name.startswith(("x-ratelimit", "retry-after")):
                print(f"    {name}: {value}")


if __name__ == "__main__":
    main()
