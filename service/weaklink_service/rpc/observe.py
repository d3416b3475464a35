"""Prometheus metrics, and logs with one JSON object per line."""

import logging

import prometheus_client as prometheus
from pythonjsonlogger.json import JsonFormatter

from weaklink_service.workers.pool import Pool
from weaklink_service.workers.store import Store

log = logging.getLogger("weaklink")


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler()
    names = {"levelname": "level", "message": "event"}
    handler.setFormatter(JsonFormatter(list(names), rename_fields=names, timestamp=True))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    log.setLevel(level.upper())


class Metrics:
    def __init__(self, pool: Pool, store: Store) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        self._calls = prometheus.Counter(
            "weaklink_calls", "Finished calls.", ["method", "status"], registry=registry
        )
        self._seconds = prometheus.Histogram(
            "weaklink_call_seconds",
            "The length of calls, waiting included.",
            ["method"],
            buckets=(0.01, 0.1, 1, 5, 15, 60, 300),
            registry=registry,
        )
        for name, meaning, read in (
            ("waiting_calls", "Calls that wait for a device.", lambda: pool.fair_queue.waiting),
            ("workers", "Worker processes alive.", lambda: len(pool.workers)),
            ("workers_started", "Worker processes ever started.", lambda: pool.started),
            ("worker_memory_bytes", "Their memory.", lambda: sum(x.memory for x in pool.workers)),
            ("cache_bytes", "The size of the model cache.", store.size),
        ):
            prometheus.Gauge(f"weaklink_{name}", meaning, registry=registry).set_function(read)
        prometheus.ProcessCollector(registry=registry)

    def finished(self, method: str, status: str, seconds: float, **details: str) -> None:
        self._calls.labels(method, status).inc()
        self._seconds.labels(method).observe(seconds)
        log.info(
            "call",
            extra={"method": method, "status": status, "seconds": round(seconds, 3), **details},
        )
