"""The connector's series on the engine's /metrics.

vLLM carries a connector's figures only with its steps, and a decode engine that reads for prefill may take
none. So a step carries just the connector's address, and the API server follows its figures from there.
"""

import logging
import threading
import time
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.metrics import KVConnectorPromMetrics, KVConnectorStats

from twinpath_connector.serving.server import STATS_PATH
from twinpath_connector.stats import StatsSnapshot, Totals

log = logging.getLogger("vllm.twinpath")
PREFIX = "vllm:dualpath_"
RECONNECT_S = 5
READ_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60)
COUNTERS = {
    "read_bytes": "Bytes that this engine has read from the store, for itself or for a prefill engine.",
    "read_busy_seconds": "Time with a read from the store under way.",
    "written_bytes": "Bytes that this engine has written to the store.",
    "evicted_bytes": "Bytes that this engine has evicted from the store.",
    "retained_fed_bytes": "Bytes of retained KV that this engine has fed to prefill.",
}
LABELLED_COUNTERS = {
    "loaded_bytes": ("path", "Bytes of cached KV that this engine's requests have received."),
    "load_seconds": ("path", "Time that requests have waited for those bytes, queues included."),
    "failures": ("kind", "Loads and saves that failed. None of them changes an answer."),
}


@dataclass
class Announcement(KVConnectorStats):
    """An announcement tells the API server the connector's address."""

    def reset(self) -> None:
        self.data.clear()

    def aggregate(self, other: KVConnectorStats) -> KVConnectorStats:
        return other

    def reduce(self) -> dict[str, Any]:
        return dict(self.data)

    def is_empty(self) -> bool:
        return not self.data


class PromMetrics(KVConnectorPromMetrics):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        labels = self._labelnames
        self._counters = {
            name: self._counter_cls(PREFIX + name, text, labels) for name, text in COUNTERS.items()
        }
        for name, (label, text) in LABELLED_COUNTERS.items():
            self._counters[name] = self._counter_cls(PREFIX + name, text, [*labels, label])
        self._read_queue = self._gauge_cls(
            PREFIX + "read_queue_bytes", "Bytes still to be read.", labels, multiprocess_mode="mostrecent"
        )
        self._buffer = self._gauge_cls(
            PREFIX + "buffer_bytes",
            "The DRAM buffer's use.",
            [*labels, "state"],
            multiprocess_mode="mostrecent",
        )
        self._read_seconds = self._histogram_cls(
            PREFIX + "read_seconds",
            "A request's read, without its wait in the queue.",
            labels,
            buckets=READ_BUCKETS_S,
        )
        nothing_yet = StatsSnapshot(totals=Totals(), read_queue_bytes=0, buffer_bytes={}, read_seconds=[])
        for engine_labels in self.per_engine_labelvalues.values():
            self._publish(engine_labels, Totals(), nothing_yet)

    def observe(self, transfer_stats_data: dict[str, Any], engine_idx: int = 0) -> None:
        arguments = (transfer_stats_data["address"], self.per_engine_labelvalues[engine_idx])
        threading.Thread(target=self._follow, args=arguments, name="twinpath-metrics", daemon=True).start()

    def _follow(self, address: str, labels: list[object]) -> None:
        published = Totals()
        while True:
            connection = HTTPConnection(address)
            try:
                connection.request("GET", STATS_PATH)
                for line in connection.getresponse():
                    snapshot = StatsSnapshot.model_validate_json(line)
                    self._publish(labels, published, snapshot)
                    published = snapshot.totals
            except (OSError, HTTPException, ValueError) as error:
                log.warning("DualPath's metrics cannot be read from %s: %s", address, error)
            except Exception:  # The figures would otherwise stand still for good.
                log.exception("DualPath's metrics cannot be published.")
            finally:
                connection.close()
            time.sleep(RECONNECT_S)

    def _publish(self, labels: list[object], before: Totals, snapshot: StatsSnapshot) -> None:
        now = snapshot.totals
        for name in COUNTERS:
            self._counters[name].labels(*labels).inc(getattr(now, name) - getattr(before, name))
        for name in LABELLED_COUNTERS:
            for label, total in getattr(now, name).items():
                self._counters[name].labels(*labels, label).inc(total - getattr(before, name)[label])
        self._read_queue.labels(*labels).set(snapshot.read_queue_bytes)
        for state, size in snapshot.buffer_bytes.items():
            self._buffer.labels(*labels, state).set(size)
        read_seconds = self._read_seconds.labels(*labels)
        for seconds in snapshot.read_seconds:
            read_seconds.observe(seconds)
