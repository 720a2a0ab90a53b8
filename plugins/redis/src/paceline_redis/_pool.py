"""Blocking calls to Redis, on connections that threads take in turn."""

import os
import queue
from typing import Any

import redis
from redis.exceptions import NoScriptError

from paceline import StorageError

from ._endpoint import Endpoint
from ._script import FAILED, Answer, Call, Script

_MAX_CONNECTIONS = 32


class _Connections:
    """One process's connections. A thread needs a permit to hold one."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.idle: list[redis.Connection] = []
        self.permits: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(_MAX_CONNECTIONS):
            self.permits.put(None)


class Pool:
    """A burst waits for a connection, since a busy pool is no outage."""

    def __init__(self, endpoint: Endpoint, script: Script) -> None:
        self._endpoint = endpoint
        self._script = script
        self._connections = _Connections()
        self._timeouts = 0

    def run(self, call: Call) -> Answer:
        connections = self._connections
        if connections.process != os.getpid():  # the parent's sockets are not ours to use
            connections = self._connections = _Connections()
        timeouts = self._timeouts
        connections.permits.get()
        try:
            if self._timeouts != timeouts:
                raise StorageError("Redis timed out while this call waited for a connection")
            return self._run_on_idle(connections.idle, call)
        finally:
            connections.permits.put(None)

    def close(self) -> None:
        idle, self._connections = self._connections.idle, _Connections()
        for connection in idle:
            connection.disconnect()

    def _run_on_idle(self, idle: list[redis.Connection], call: Call) -> Answer:
        try:
            connection = idle.pop()
        except IndexError:
            connection = self._endpoint.connection()
        try:
            answer: Answer = self._exchange(connection, call)
            if answer[1] == FAILED:
                connection.disconnect()  # it may lead to a primary that has become a replica
            return answer
        except BaseException as error:
            connection.disconnect()  # or a late reply would answer the next caller
            if isinstance(error, redis.TimeoutError):
                self._timeouts += 1
            if isinstance(error, redis.RedisError | OSError):
                raise self._endpoint.failure(error) from None
            raise
        finally:
            idle.append(connection)

    def _exchange(self, connection: Any, call: Call) -> Any:
        # Once sent, a call is never sent again: so a closed socket must be noticed first.
        try:
            if connection.is_connected and connection.can_read():
                connection.disconnect()
        except redis.ConnectionError:
            connection.disconnect()
        connection.send_packed_command(self._script.by_digest(call), False)
        try:
            return connection.read_response()
        except NoScriptError:
            connection.send_packed_command(self._script.in_full(call), False)
            return connection.read_response()
