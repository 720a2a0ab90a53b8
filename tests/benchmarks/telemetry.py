"""What each emitter adds to a decision"""

import socket

import structlog
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from prometheus_client import CollectorRegistry

from paceline import Limiter
from paceline_telemetry import on_event, to_callback, to_opentelemetry, to_prometheus
from tests.benchmarks.harness import BARE, OURS, Row

RATE = "10000/hour"
STACK = ["5000/minute", RATE, "20000/day"]


def attempts(rules, *plugins, **config):
    logger = structlog.wrap_logger(structlog.ReturnLogger(), [structlog.processors.JSONRenderer()])
    attempt = Limiter("memory://", config=config, plugins=plugins, logger=logger).attempt
    return lambda key: attempt(key, rules)


def added(name, *plugins, rules=RATE, **config):
    return Row(name, {BARE: attempts(rules), OURS: attempts(rules, *plugins, **config)})


def rows(redis):
    yield added("`on_event`", on_event(lambda event: None))
    yield added("`to_callback`", to_callback(lambda name, value, labels: None))
    yield added("`log`, allowed", telemetry={"emitters": "log"})
    yield added("`log`, refused, as JSON", rules="0/day", telemetry={"emitters": "log"})
    yield added("Prometheus", to_prometheus(CollectorRegistry()))
    yield added("Prometheus, three rules", to_prometheus(CollectorRegistry()), rules=STACK)
    yield added("OpenTelemetry", to_opentelemetry(MeterProvider([InMemoryMetricReader()])))
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        statsd = {"port": listener.getsockname()[1]}
        yield added("StatsD", telemetry={"emitters": "statsd"}, statsd=statsd)
