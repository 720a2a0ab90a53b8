"""Logging through structlog, which the app configures or not as it likes."""

import logging
from typing import Any

import structlog


class Log:
    """A limiter's log. Events are rare, and never hold a key, an address or a secret."""

    def __init__(self, logger: Any = None) -> None:
        if logger is None:
            logger = structlog.get_logger("paceline")
        elif isinstance(logger, logging.Logger | logging.LoggerAdapter):
            render = structlog.processors.KeyValueRenderer(key_order=["event"])
            logger = structlog.wrap_logger(logger, processors=[render])
        self._logger = logger
        self._said: dict[str, object] = {}

    def info(self, event: str, **fields: object) -> None:
        self._logger.info(event, **fields)

    def warning(self, event: str, **fields: object) -> None:
        self._logger.warning(event, **fields)

    def warning_once(self, event: str, **fields: object) -> None:
        if self._said.setdefault(event, fields) is fields:  # atomic, so threads agree on the first
            self.warning(event, **fields)
