import gzip
import json
from io import BufferedReader, BytesIO
from pathlib import Path

import pytest

from paceline_cli._simulate import logs
from paceline_cli._simulate.logs import Logs

NOON = 1_767_268_800 * 10**6
HIT = (NOON, ("192.0.2.1", "ada", None), "GET", "/café", 200)
LINE = '192.0.2.1 - ada [01/Jan/2026:12:00:00 +0000] "GET /caf%C3%A9?token=x HTTP/1.1" 200 5'
RECORD = {"ip": "192.0.2.1", "user": "ada", "method": "GET", "path": "/café", "status": 200}


def read(content, behind_proxy=False, **fields):
    reader = Logs(fields, behind_proxy)
    content = content if isinstance(content, bytes) else content.encode()
    hits = list(reader.hits([("log", BufferedReader(BytesIO(content)))]))
    return hits, {why: each.first for why, each in reader.skipped.items()}


@pytest.mark.parametrize(
    "content",
    [
        LINE,
        f'{LINE} "-" "a \\"quoted\\" agent"',
        f"example.com:443 {LINE}",
        f"\ufeff\r\n  {LINE}\r\n\r\n",
        gzip.compress(LINE.encode(), mtime=0),
        LINE.replace("%C3%A9", r"\xC3\xa9"),
        LINE.replace("GET /", "get http://example.com/"),
        LINE.replace("Jan/2026:12:00:00 +0000", "JAN/2026:06:30:00 -0530"),
        LINE.replace(" HTTP/1.1", ""),
        LINE.replace("01/Jan/2026:12:00:00 +0000", "2026-01-01T13:00:00+01:00"),
        *(json.dumps({**RECORD, "ts": NOON * scale}) for scale in (1e-6, 1e-3, 1, 1000)),
        json.dumps({**RECORD, "Time": "2026-01-01 12:00:00", "method": " get "}),
        '{"msec": "1767268800.000", "remote_addr": "192.0.2.1", "remote_user": "ada",'
        ' "request": "GET /caf%C3%A9?a HTTP/2.0", "status": "200"}',
        '{"ts": 1767268800.0, "user_id": "ada", "status": 200, "request": {"method": "GET",'
        ' "remote_ip": "10.0.0.1", "client_ip": "192.0.2.1", "uri": "/café"}}',
        '{"StartUTC": "2026-01-01T12:00:00.000000123Z", "ClientHost": "192.0.2.1",'
        ' "ClientUsername": "ada", "RequestMethod": "GET", "RequestPath": "/café",'
        ' "DownstreamStatus": 200}',
        '{"@timestamp": "2026-01-01T12:00:00Z", "client": {"ip": "192.0.2.1"}, "user.id": "ada",'
        ' "url": {"path": "/café"},'
        ' "http": {"request": {"method": "GET"}, "response": {"status_code": 200}}}',
    ],
)
def test_every_spelling_is_the_same_request(content):
    assert read(content) == ([HIT], {})


def test_a_field_can_be_named():
    record = {**RECORD, "user": "other", "ts": NOON, "auth": {"sub": "ada"}}
    assert read(json.dumps(record), user="auth.sub") == ([HIT], {})


@pytest.mark.parametrize(
    ("start", "peer", "user"),
    [
        ("2001:db8::1 - -", "2001:db8::1", None),
        ("127.0.1.1:80 ::1 - -", "::1", None),
        ('192.0.2.1:4000 - ""', "192.0.2.1:4000", None),
        (r"unix: - Ada \x22L\"", "unix:", 'Ada "L"'),
        ("192.0.2.1 - bot[7]", "192.0.2.1", "bot[7]"),
    ],
)
def test_callers(start, peer, user):
    (hit,), _ = read(LINE.replace("192.0.2.1 - ada", start))
    assert hit[1] == (peer, user, None)


def test_a_forwarding_header_after_the_agent():
    (hit,), _ = read(f'{LINE} "-" "curl" "198.51.100.1, 10.0.0.1"', behind_proxy=True)
    assert hit[1][2] == "198.51.100.1, 10.0.0.1"


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("hello", "not in the common"),
        (LINE.replace("192.0.2.1", "host.example"), "does not start with an address"),
        (LINE.replace("192.0.2.1", "10.0.0.1, 192.0.2.1"), "does not start with an address"),
        (LINE.replace("01/Jan", "31/Feb"), "time cannot be read"),
        (LINE[:45] + r'"\x16\x03\x01" 400 0', "no HTTP request"),
        (json.dumps({**RECORD, "ts": NOON, "method": "\x16\x03"}), "no HTTP request"),
        ('{"ts": 1', "not valid JSON"),
        ('{"a":' * 9999, "not valid JSON"),
        (json.dumps(RECORD), "--field time=NAME"),
        (json.dumps({**RECORD, "time": 0.25}), "time cannot be read"),
        (json.dumps({**RECORD, "ts": NOON, "ip": "x"}), "--field address=NAME"),
        ("x" * (3 << 20), "longer than 1 MB"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_line_is_named_and_the_rest_are_read(line, why):
    hits, skipped = read(f"{LINE}\n{line}\n{LINE}")
    ((reason, places),) = skipped.items()
    assert (hits, places) == ([HIT, HIT], ["log:2"])
    assert why in reason


def test_lines_are_put_in_order_within_a_bound(monkeypatch):
    monkeypatch.setattr(logs, "HELD_BACK", 3)
    seconds = [2, 59, 1, 4, 3, 6, 5, 7, 8, 0]
    hits, skipped = read("\n".join(LINE.replace(":00 ", f":{each:02} ") for each in seconds))
    assert [(hit[0] - NOON) // 10**6 for hit in hits] == [1, 2, 3, 4, 5, 6, 7, 8, 59]
    assert list(skipped.values()) == [["log:10"]]


def test_a_log_that_cannot_be_used(run, write):
    write("text", "token=hunter2")
    error = run("simulate text --rule 1/s", 2)
    assert ("text:1" in error, "hunter2" in error) == (True, False)
    Path("cut.gz").write_bytes(gzip.compress(LINE.encode())[:-9])
    assert "cut.gz: damaged gzip" in run("simulate cut.gz --rule 1/s", 2)
    assert "no rule covers any request" in run("simulate text", 2)
