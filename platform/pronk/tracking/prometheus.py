"""Serve the newest report to Prometheus, on loopback."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from pronk.errors import Refused
from pronk.store.metrics import Row


class _NewestRowCollector(Collector):
    def __init__(self, row: Callable[[], Row]) -> None:
        self._row = row

    def collect(self) -> Iterator[Any]:
        for name, value in self._row().items():
            yield GaugeMetricFamily("pronk_" + re.sub(r"\W", "_", name, flags=re.ASCII), name, value=value)


@contextmanager
def serving(port: int, row: Callable[[], Row]) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(_NewestRowCollector(row))
    try:
        server, thread = start_http_server(port, addr="127.0.0.1", registry=registry)
    except OSError as error:
        raise Refused(f"report.prometheus_port={port} cannot be opened: {error.strerror}. Choose another.") from error
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
        thread.join()
