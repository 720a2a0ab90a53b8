"""Replaying a million lines with `paceline simulate`"""

import gzip
import json
import random
import subprocess
import sys
import time
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

LINES = 1_000_000
AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0"
CONFIG = """
deny.networks = ["203.0.113.0/24"]
limiters.site = [{rate = "20/second"}, {rate = "2000/hour", algorithm = "sliding_window"}]
limiters.api = {rate = "60/minute", by = "user"}
limiters.login = {rate = "5/5m", algorithm = "sliding_window", lockout = "15m"}
routes = [
    {match = "*", rules = "site"},
    {match = "/api/*", rules = "api"},
    {match = "GET /api/orders/{id}", rules = "30/minute"},
    {match = "POST /login", rules = "login"},
]
"""
PATHS = "/api/orders/{} /api/users/{}/cart /products/{}?ref=mail /static/{}.js /login"


def requests(lines, callers, ids, skew):
    """A day's traffic, with each line up to two seconds out of order."""
    draw = random.Random(callers)
    addresses = [
        f"2001:db8:{n >> 16:x}:{n & 65535:x}::1"
        if n % 10 == 0
        else f"{draw.randrange(11, 99)}.{n >> 16}.{n >> 8 & 255}.{n & 255}"
        for n in range(callers)
    ]
    weights = list(accumulate((n + 1) ** -skew for n in range(callers)))
    for line, n in enumerate(draw.choices(range(callers), cum_weights=weights, k=lines)):
        path = draw.choice(PATHS.split()).format(draw.randrange(ids))
        yield (
            datetime.fromtimestamp(1.7e9 + line * 86_400 / LINES - draw.random() * 2, UTC),
            addresses[n],
            f"user{n}" if n % 3 == 0 else "",
            "POST" if path == "/login" else "GET",
            path,
            draw.choices([200, 304, 401, 404], [85, 8, 3, 4])[0],
        )


def common(at, ip, user, method, path, status):
    return f'{ip} - {user or "-"} [{at:%d/%b/%Y:%T %z}] "{method} {path} HTTP/1.1" {status} 512'


def combined(*request):
    return f'{common(*request)} "https://example.com/" "{AGENT}"'


def flat_json(at, *rest):
    names = ["remote_addr", "remote_user", "request_method", "request_uri", "status"]
    fields = dict(zip(names, rest, strict=True))
    return json.dumps({"time": at.isoformat(), **fields, "http_user_agent": AGENT})


def nested_json(at, ip, user, method, path, status):
    request = {"remote_ip": ip, "method": method, "uri": path, "headers": {"User-Agent": [AGENT]}}
    return json.dumps({"ts": at.timestamp(), "request": request, "user_id": user, "status": status})


CASES = [
    ("Combined, 1,000 lines", combined, open, (1000, 100, 100, 1)),
    ("Common, 1,000 even callers, 4,000 paths", common, open, (LINES, 1000, 1000, 0)),
    ("Combined, 50,000 callers, 40,000 paths", combined, open, (LINES, 50_000, 10_000, 1)),
    ("The same, gzipped", combined, gzip.open, (LINES, 50_000, 10_000, 1)),
    ("The same, flat JSON", flat_json, open, (LINES, 50_000, 10_000, 1)),
    ("The same, nested JSON", nested_json, open, (LINES, 50_000, 10_000, 1)),
    ("Combined, 50,000 callers, 800,000 paths", combined, open, (LINES, 50_000, 10**9, 1)),
    ("Combined, 250,000 even callers, 800,000 paths", combined, open, (LINES, 250_000, 10**9, 0)),
]


MEASURING = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def replayed(folder):
    # Through a small process, since a process starts with the peak memory of its parent.
    simulate = [sys.executable, "-m", "paceline_cli", "simulate", "access.log", "--json"]
    command = [sys.executable, "-c", MEASURING, *simulate]
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        report, _, kilobytes = process.stdout.read().strip().rpartition(b"\n")
    assert not json.loads(report)["skipped"]
    return f"{time.perf_counter() - start:.1f} | {int(kilobytes) // 1024}"


def rows(redis):
    yield "| Log; five rules, a deny list | Seconds | MB |\n|---|--:|--:|"
    with TemporaryDirectory() as folder:
        Path(folder, "paceline.toml").write_text(CONFIG)
        for name, form, opener, traffic in CASES:
            with opener(Path(folder, "access.log"), "wt") as log:
                log.writelines(f"{form(*request)}\n" for request in requests(*traffic))
            yield f"| {name} | {replayed(folder)} |"
