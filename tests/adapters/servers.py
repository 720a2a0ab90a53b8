"""The manual's examples under real servers."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.servers import is_listening, wait_until

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs" / "examples"
NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
_TEMPORARY_FILES = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"


@contextmanager
def running(command, log, **keywords):
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **keywords)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


@contextmanager
def serving(server, app, log, address=("127.0.0.1", 0), folder=EXAMPLES, **variables):
    """Yield the address. It listens already, so a call waits for the server to start."""
    family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
    with socket.create_server(address, family=family) as listener:
        number = listener.fileno()
        options = {
            "uvicorn": ["--fd", str(number), "--no-access-log"],
            "gunicorn": ["--bind", f"fd://{number}", "--preload", "--workers", "4"],
        }
        environment = {
            **os.environ,
            **variables,
            "PYTHONPATH": str(folder),
            "HOME": str(log.parent),
        }
        command = [sys.executable, "-m", server, *options[server], app]
        with running(command, log, pass_fds=[number], env=environment, cwd=log.parent):
            bound = listener.getsockname()
            listener.close()  # so that a server which dies refuses connections
            yield bound


@contextmanager
def nginx(port, upstream, folder):
    temporary = (f"{kind}_temp_path {folder};" for kind in _TEMPORARY_FILES)
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/nginx.pid; events {{}}
        http {{
            access_log off; {" ".join(temporary)}
            server {{
                listen 127.0.0.1:{port};
                location / {{
                    proxy_pass http://unix:{upstream};
                    proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
                }}
            }}
        }}
    """)
    command = [NGINX, "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]
    with running(command, folder / "nginx.log"):
        wait_until(lambda: is_listening(port))
        yield
