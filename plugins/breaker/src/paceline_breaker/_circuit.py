"""When to call a storage that has been failing."""

import os
from enum import Enum

from paceline.plugin import (
    CircuitChanged,
    Clock,
    KeyUnavailable,
    Log,
    StorageFailed,
    fork_safe_lock,
)

from ._settings import Resilience

_LOCK = fork_safe_lock()


class Pass(Enum):
    """Leave to make one call."""

    ORDINARY = "ordinary"
    PROBE = "probe"


ORDINARY = Pass.ORDINARY  # looking up a member of an enum is slow


class Circuit:
    """Closed, then open after a run of failures, then half-open for one probe at a time.

    `healthy` is true while it is closed with no failure counted: there is then nothing to ask
    or to report but a failure.
    """

    def __init__(self, domain: str, settings: Resilience, clock: Clock, log: Log) -> None:
        self.healthy = True
        self._domain = domain
        self._threshold = settings.circuit_threshold
        self._recovery = round(settings.circuit_recovery_seconds * 1e9)
        self._clock = clock
        self._log = log
        self._failures = 0
        self._probe_at: int | None = None  # None while closed
        self._probing_in: int | None = None  # a process id, since a fork does not copy the probe

    def admit(self) -> Pass | None:
        """Return leave to call the storage, or None while it must be left alone."""
        if self.healthy:
            return ORDINARY
        with _LOCK:
            if self._probe_at is None:
                return ORDINARY
            if self._probing_in == os.getpid() or self._clock() < self._probe_at:
                return None
            self._probing_in = os.getpid()
        self._log.info("circuit half-open: probing the storage", domain=self._domain)
        self._log.emit(CircuitChanged(self._domain, "half-open"))
        return Pass.PROBE

    def succeeded(self, leave: Pass, wrote: bool) -> None:
        """Note an answer. Only a write ends a run of failures: a full Redis can still refuse."""
        with _LOCK:
            if leave is Pass.PROBE or (wrote and self._probe_at is None):
                self._failures, self._probe_at, self._probing_in = 0, None, None
                self.healthy = True
        if leave is Pass.PROBE:
            self._log.info("circuit closed: the storage is back", domain=self._domain)
            self._log.emit(CircuitChanged(self._domain, "closed"))

    def failed(self, leave: Pass, error: Exception) -> None:
        self._log.emit(StorageFailed(self._domain, error))
        if isinstance(error, KeyUnavailable):
            self._log.warning_once("some keys are decided without the storage", error=str(error))
            self.abandoned(leave)
            return
        with _LOCK:
            if leave is Pass.ORDINARY and self._probe_at is not None:
                return  # it set out before the circuit opened
            self.healthy = False
            self._failures += 1
            first, opens = self._failures == 1, self._failures >= self._threshold
            if opens:
                self._probe_at, self._probing_in = self._clock() + self._recovery, None
        reason = f"{type(error).__name__}: {error}"
        if opens:
            self._log.warning(
                "circuit open: deciding without the storage",
                domain=self._domain,
                error=reason,
                probe_in_seconds=self._recovery / 1e9,
            )
            self._log.emit(CircuitChanged(self._domain, "open"))
        elif first:
            self._log.warning("a storage call failed", domain=self._domain, error=reason)

    def abandoned(self, leave: Pass) -> None:
        """Note a call that was cancelled, which says nothing about the storage."""
        if leave is Pass.PROBE:
            self._probing_in = None

    def microseconds_to_probe(self) -> int:
        probe_at = self._probe_at
        return 0 if probe_at is None else max(0, (probe_at - self._clock()) // 1000)
