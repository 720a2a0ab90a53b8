"""Metrics and logs of a limiter. Choose emitters under `[telemetry]`, or attach them in code."""

from ._attached import on_event, to_callback, to_opentelemetry, to_prometheus

__all__ = ["on_event", "to_callback", "to_opentelemetry", "to_prometheus"]
