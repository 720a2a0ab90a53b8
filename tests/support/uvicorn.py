"""An app under a real uvicorn with several workers."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.servers import free_port, wait_until

ROOT = Path(__file__).parents[2]


def _is_up(log, workers):
    return log.count("startup complete") == workers and "Uvicorn running" in log


@contextmanager
def serving(app, folder=ROOT, workers=2, **variables):
    """Yields the process, with its `port`, `url` and `log()`, once every worker has started."""
    port = free_port()
    options = f"{app} --port {port} --workers {workers} --no-access-log".split()
    with (
        tempfile.NamedTemporaryFile("a") as log,
        subprocess.Popen(
            [sys.executable, "-u", "-m", "uvicorn", *options],
            cwd=folder,
            env={**os.environ, **variables},
            stdout=log,
            stderr=log,
        ) as server,
    ):
        server.port, server.url = port, f"http://127.0.0.1:{port}"
        server.log = Path(log.name).read_text
        try:
            wait_until(lambda: server.poll() is not None or _is_up(server.log(), workers), 60)
            assert server.poll() is None, server.log()
            yield server
        finally:
            server.terminate()
