"""Floors

A stand-in that does only part of our work takes our place beside the fastest peer.
"""

from functools import cache

import hiredis
from redis import Connection

from tests.benchmarks.adapters import RATE, fastapi_app, flask_app, our_limiter
from tests.benchmarks.calls import ours
from tests.benchmarks.harness import BARE, OURS, Row
from tests.benchmarks.peers import throttled_py

NOTHING = "return ''"
COMMANDS = """
local now = redis.call('TIME')[1]
redis.call('HGET', KEYS[1], 'rule')
redis.call('HSET', KEYS[1], 'rule', now)
if redis.call('PTTL', KEYS[1]) < 400 then redis.call('PEXPIRE', KEYS[1], '460') end
return now
"""


def running(script, redis):
    """A ready command on a held connection, after the check for a stale socket."""
    connection = Connection(host="127.0.0.1", port=redis.port, socket_timeout=0.5, protocol=2)
    sha = redis.admin.script_load(script)
    command = cache(lambda key: [hiredis.pack_command(("EVALSHA", sha, 1, key))])

    def call(key):
        connection.can_read()
        connection.send_packed_command(command(key), False)
        connection.read_response()

    return call


def ahead_of(request, decide):
    def call(key):
        decide(key)
        request(key)

    return call


def ahead_of_async(request, url):
    attempt = our_limiter(url).aio.attempt

    async def call(key):
        await attempt(key, RATE)
        await request(key)

    return call


def rows(redis):
    peer = {"throttled-py GCRA": throttled_py(redis.url, RATE)}
    yield Row("An empty script", {OURS: running(NOTHING, redis), **peer})
    yield Row("Our commands, with no arithmetic", {OURS: running(COMMANDS, redis), **peer})
    for place, url in {"memory": None, "Redis": redis.url}.items():
        apps = {each: fastapi_app(each, url, RATE, 10) for each in (BARE, "slowapi")}
        apps[OURS] = ahead_of_async(apps[BARE], url)
        yield Row(f"FastAPI, {place}, only `aio.attempt`", apps, concurrency=64, keys=2000)
        apps = {each: flask_app(each, url, RATE, 10) for each in (BARE, "throttled-py")}
        apps[OURS] = ahead_of(apps[BARE], ours(url, RATE))
        yield Row(f"Flask, {place}, only `attempt`", apps, keys=2000)
    apps = {**apps, OURS: ahead_of(apps[BARE], running(COMMANDS, redis))}
    yield Row("Flask, Redis, only our commands", apps, keys=2000)
