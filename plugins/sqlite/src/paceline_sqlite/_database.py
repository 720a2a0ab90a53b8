"""A process's one connection to the file, and its turn at writing."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from weakref import WeakSet

from paceline import ConfigError, StorageError

from ._format import is_busy, lay_out

T = TypeVar("T")

_LONGEST_WAIT = 30  # seconds; a lock held for longer is a stuck process, not contention
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.0001, 0.01


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self.lock = threading.RLock()
        self.worker = ThreadPoolExecutor(1, "paceline-sqlite")
        with _REGISTRY:
            _databases.add(self)

    def transact(self, work: Callable[[sqlite3.Connection], T], since: float | None = None) -> T:
        """Run `work` in one transaction, when no other process is writing."""
        since = since or time.monotonic()
        while True:
            try:
                with self.lock, self._connection or self._connect() as connection:
                    connection.execute("BEGIN IMMEDIATE")
                    return work(connection)
            except (sqlite3.Error, OSError, ConfigError) as error:
                waited = time.monotonic() - since
                if (
                    not (isinstance(error, sqlite3.Error) and is_busy(error))
                    or waited > _LONGEST_WAIT
                ):
                    self.close()
                    raise StorageError(f"{self._path}: {error}") from None
            # SQLite's own waiting sleeps for up to 100 ms at a time, and lets newcomers go first.
            time.sleep(min(max(waited / 50, _SHORTEST_PAUSE), _LONGEST_PAUSE))

    def close(self) -> None:
        with self.lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    def _connect(self) -> sqlite3.Connection:
        # Only a new file is opened here: closing a descriptor drops the process's locks on it.
        with suppress(FileExistsError):
            self._path.touch(0o600, exist_ok=False)
        connection = sqlite3.connect(
            self._path, timeout=0, isolation_level=None, check_same_thread=False
        )
        try:
            lay_out(connection, self._path)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection


# A connection must not cross a fork, even unused: SQLite would think that the child holds the
# parent's locks. So every one is closed first, and opened again when it is next needed.

_REGISTRY = threading.RLock()
_databases = WeakSet[Database]()


def _before_fork() -> None:
    _REGISTRY.acquire()
    for database in _databases:
        database.lock.acquire()
        database.close()


def _after_fork() -> None:
    for database in _databases:
        database.lock.release()
    _REGISTRY.release()


def _in_child() -> None:
    for database in _databases:
        database.worker = ThreadPoolExecutor(1, "paceline-sqlite")
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
