"""A fleet whose scrapes arrive late, and a source that reads it in simulated time.

The scrapes go by remote write to a real Prometheus or, where a test needs many fleets, to a store in memory.
"""

import struct
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf, sin
from typing import NamedTuple

import httpx

from agents.node.nic_roles import NicRule
from agents.prometheus.client import TargetKey
from agents.prometheus.presence import LOOKBACK_S
from agents.prometheus.scrape_log import Points, ScrapeLog, SeriesKey
from agents.prometheus.source import PrometheusSource
from agents.prometheus.target import SourceConfig
from twin.specs.sample import Sample
from twin.specs.workload import Slo
from twin.telemetry.aggregates import ClusterAggregate
from twin.telemetry.alert_conditions import active_conditions
from twin.telemetry.cluster_state import ClusterState

STALE_MARKER = struct.pack("<Q", 0x7FF0000000000002)
"""Prometheus ends a series with this NaN."""
BYTES = "node_infiniband_port_data_received_bytes_total"
TTFT = "vllm:time_to_first_token_seconds"


class Point(NamedTuple):
    arrives_at: float
    at: float
    name: str
    labels: tuple
    value: float | None
    """None is a stale marker."""


@dataclass
class Target:
    """A target is a node_exporter if its job starts with `node`, and otherwise vLLM. Times count from 0."""

    job: str
    name: str
    interval_s: float = 15
    offset_s: float = 0
    late_s: Callable[[float], float] = lambda t: 0
    skew_s: float = 0
    """Every other series arrives this much later than the rest of its scrape."""
    work: Callable[[float], float] = lambda t: t + 10 * sin(t / 20)
    """Each counter is a multiple of the work done so far."""
    failed: set = field(default_factory=set)
    """The scrapes with these numbers fail."""
    lost: set = field(default_factory=set)
    """These leave no trace."""
    ends_at: float = inf
    ending: str = "down"
    """At its end, a target is `down`, falls `silent` with its sender, or `leaves` Prometheus's list."""

    def values(self, t):
        work = 1000 + self.work(t)
        if self.job.startswith("node"):
            return {(BYTES, ("device", "mlx5_0"), ("port", "1")): 1e9 * work}
        return {
            ("vllm:num_requests_waiting",): 3,
            ("vllm:request_success_total",): 5 * work,
            ("vllm:prompt_tokens_total",): 700 * work,
            (f"{TTFT}_bucket", ("le", "0.5")): 2 * work,
            (f"{TTFT}_bucket", ("le", "+Inf")): 5 * work,
            (f"{TTFT}_sum",): 4 * work,
        }

    def points(self, start, length_s):
        own = (("instance", f"{self.name}:1"), ("job", self.job), ("node", self.name), ("role", "prefill"))
        arrives = 0
        for number in range(int(length_s / self.interval_s)):
            t = round(self.offset_s + number * self.interval_s, 3)
            has_ended = t >= self.ends_at
            if number in self.lost or (has_ended and self.ending == "silent"):
                continue
            arrives = max(arrives, t + self.late_s(t))  # A sender keeps each series in order.
            values = self.values(t) | {("up",): 1}
            has_left = has_ended and self.ending == "leaves"
            if has_ended or number in self.failed:
                values = dict.fromkeys(values) | {("up",): None if has_left else 0}
            for index, ((name, *labels), value) in enumerate(values.items()):
                yield Point(
                    start + arrives + self.skew_s * (index % 2), start + t, name, (*own, *labels), value
                )
            if has_left:
                return


def _varint(number):
    low, high = number & 127, number >> 7
    return bytes([low | 128]) + _varint(high) if high else bytes([low])


def _field(number, payload):
    return bytes([number << 3 | 2]) + _varint(len(payload)) + payload


def remote_write(url, points):
    """Send the points as a WriteRequest of prompb, in a Snappy block that is one literal."""
    message = b""
    for point in points:
        labels = sorted([("__name__", point.name), *point.labels])
        series = b"".join(
            _field(1, _field(1, key.encode()) + _field(2, text.encode())) for key, text in labels
        )
        value = STALE_MARKER if point.value is None else struct.pack("<d", point.value)
        message += _field(1, series + _field(2, b"\x09" + value + b"\x10" + _varint(round(1000 * point.at))))
    if message:
        body = _varint(len(message)) + b"\xfc" + struct.pack("<I", len(message) - 1) + message
        httpx.post(f"{url}/api/v1/write", content=body, trust_env=False, verify=False).raise_for_status()


class MemoryPrometheus:
    """This answers a `PrometheusClient`'s questions for one selector that matches every series."""

    url = "memory"

    def __init__(self):
        self._series = defaultdict(lambda: defaultdict(lambda: Points([], [])))

    def write(self, points):
        for point in points:
            stored = self._series[TargetKey.of(dict(point.labels))][point.name, frozenset(point.labels)]
            stored.times.append(point.at)
            stored.values.append(point.value)

    def _between(self, key, since, until):
        for (name, labels), (times, values) in self._series[key].items():
            indexes = range(bisect_right(times, since), bisect_right(times, until))
            if indexes:
                yield SeriesKey(name, labels), [(times[index], values[index]) for index in indexes]

    def _current(self, key, at):
        return {series.name: points[-1][1] for series, points in self._between(key, at - LOOKBACK_S, at)}

    def targets(self, selection, at, window_s=None):
        if window_s:
            return set(self.logs(selection, list(self._series), at, window_s))
        current = {key: self._current(key, at) | {"up": None} for key in self._series}
        return {key for key in current if set(current[key].values()) != {None}}

    def logs(self, selection, targets, at, window_s):
        found = defaultdict(dict)
        for key in targets:
            for series, points in self._between(key, at - window_s, at):
                if series.name != "up" and (points := [each for each in points if each[1] is not None]):
                    found[key][series] = Points(*map(list, zip(*points, strict=True)))
        return {key: ScrapeLog(series) for key, series in found.items()}

    def up(self, targets, at):
        values = {key: self._current(key, at).get("up") for key in targets}
        return {key: bool(value) for key, value in values.items() if value is not None}


class Watch:
    """A watch runs a source, and keeps what the control plane would make of its samples."""

    def __init__(self, client, write, targets, start, length_s, step_s):
        self.state = ClusterState()
        self.history = ClusterAggregate()
        self.times_covered = Counter()
        self.alerts = defaultdict(list)
        """Each alert's condition held at these times."""
        self.statuses = {}
        self._client = client
        self._write = write
        self._start = start
        self._points = sorted(
            (point for target in targets for point in target.points(start, length_s)),
            key=lambda point: (point.arrives_at, point.at),
        )
        self._stored_up_to = Counter()
        self.restart(step_s)

    def restart(self, step_s):
        config = SourceConfig(
            [("prefill", 'role="prefill"')], [NicRule.parse("mlx5_0=storage")], name_label="node"
        )
        self._source = PrometheusSource(self._client, config, "prometheus", step_s, backfill_s=900)
        self._step_s = step_s

    def run(self, since, until):
        for t in range(since, until, self._step_s):
            now = self._start + t
            arrived = bisect_right(self._points, now, key=lambda point: point.arrives_at)
            self._write(self._points[:arrived])
            del self._points[:arrived]
            samples = [self._source.read_live(now)]
            while self._source.is_behind:
                samples.append(self._source.read_history(now))
            self._store(filter(None, samples))
            self.state.advance(now)
            self.statuses[t] = self.state.status(now)
            for kind, subject in active_conditions(self.state, Slo(), now):
                if kind != "diagnosis":
                    self.alerts[kind, subject].append(t)

    def _store(self, samples):
        for sample in samples:
            if sample.sequence <= self._stored_up_to[sample.boot_id]:
                continue
            self._stored_up_to[sample.boot_id] = sample.sequence
            sample = Sample.unpack(sample.pack())
            seconds = self.state.seconds_for_history("prometheus", sample, sample.taken_at)
            self.history.merge(self.state.add("prometheus", sample, sample.taken_at), len(seconds))
            self.times_covered.update(seconds)

    def work_counted(self):
        """Return the work of the nodes and of the engines, as each of history's totals gives it."""
        pool = self.history.pool("prefill")
        counts = pool.engines.first_token_s.counts
        return {
            "bytes": pool.nodes.storage_bytes.value / 1e9,
            "requests": pool.engines.requests.value / 5,
            "tokens": pool.engines.prompt_tokens.value / 700,
            "quick first tokens": counts[0, 0.5] / 2,
            "first tokens": sum(counts.values()) / 5,
            "seconds to first tokens": pool.engines.first_token_s.sum_s / 4,
        }
