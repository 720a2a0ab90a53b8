"""The entry point. redis-py is imported only by a limiter that uses it."""

from collections.abc import Callable
from typing import Any

from paceline import hookimpl
from paceline.plugin import Context, Storage


@hookimpl
def paceline_storages() -> dict[str, Callable[[Any, Context], Storage]]:
    return dict.fromkeys(("redis", "rediss", "redis+unix", "unix"), _open)


def _open(target: Any, context: Context) -> Storage:
    from ._storage import RedisStorage

    return RedisStorage(target, context)
