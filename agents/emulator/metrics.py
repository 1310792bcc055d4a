"""An emulated instance's metrics, under its engine's names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest

from agents.emulator.request import Completion
from agents.emulator.timer import EngineTimer
from twin.specs.roles import Role

_SECONDS_BUCKETS = (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80)
_SIDES: dict[Role, str] = {"prefill": "prefill", "decode": "decode", "colocated": "unified"}
_TOKENS_BUCKETS = [digit * 10**power for power in range(7) for digit in (1, 2, 5)]


@dataclass(frozen=True, kw_only=True)
class MetricNames:
    """An engine gives its metrics and labels these names. A metric's name leaves out the prefix."""

    prefix: str
    rank_label: str
    waiting: str
    running: str
    kv_usage: str
    capacity: str
    capacity_label: str | None = None
    """This label holds the capacity. If it is None, the gauge's value does."""
    requests: str
    cached_tokens: str
    source_label: str
    local_source: str
    storage_source: str
    other_sources: tuple[str, ...] = ()
    tpot: str
    role_label: str | None = None
    """Every series has this label, which names the instance's side, or else is `unified`."""
    prefill_times_first_token: bool = True
    prompt_lengths: str
    output_lengths: str


class EngineMetrics:
    def __init__(self, names: MetricNames, timer: EngineTimer, role: Role, model: str) -> None:
        self.capacity_tokens = timer.cost.kv_capacity_bytes // max(1, timer.cost.kv_bytes_per_token)
        self._names = names
        self._timer = timer
        self._ranks = range(timer.cost.layout.dp)
        self._registry = CollectorRegistry()
        self._labels = {"model_name": model}
        if names.role_label:
            self._labels[names.role_label] = _SIDES[role]
        self._waiting = self._gauge(names.waiting)
        self._running = self._gauge(names.running)
        self._kv_usage = self._gauge(names.kv_usage)
        self._requests = self._counter(names.requests)
        self._prompt_tokens = self._counter("prompt_tokens")
        self._generated_tokens = self._counter("generation_tokens")
        self._cached_tokens = self._cached_tokens_counter()
        self._ttft: Histogram | None = None
        if role != "prefill" or names.prefill_times_first_token:
            self._ttft = self._histogram("time_to_first_token_seconds", _SECONDS_BUCKETS)
        self._tpot = self._histogram(names.tpot, _SECONDS_BUCKETS)
        self._prompt_lengths = self._histogram(names.prompt_lengths, _TOKENS_BUCKETS)
        self._output_lengths = self._histogram(names.output_lengths, _TOKENS_BUCKETS)
        self._publish_capacity()

    def count_cached(self, rank: int, source: str, tokens: int) -> None:
        self._cached_tokens.labels(rank, source).inc(tokens)

    def count_served(self, completion: Completion, ttft_s: float, decode_s: float) -> None:
        rank = completion.rank
        self._requests.labels(rank).inc()
        self._prompt_tokens.labels(rank).inc(completion.prompt_tokens)
        self._generated_tokens.labels(rank).inc(completion.output_tokens)
        if self._ttft:
            self._ttft.labels(rank).observe(ttft_s)
        self._prompt_lengths.labels(rank).observe(completion.prompt_tokens)
        self._output_lengths.labels(rank).observe(completion.output_tokens)
        if completion.output_tokens > 1:
            self._tpot.labels(rank).observe(decode_s / (completion.output_tokens - 1))

    def text(self) -> bytes:
        for rank in self._ranks:
            waiting = [each for each in self._timer.loading + self._timer.waiting if each.rank == rank]
            running = [each for each in self._timer.running if each.rank == rank]
            held_tokens = sum(each.tokens for each in running)
            self._waiting.labels(rank).set(len(waiting))
            self._running.labels(rank).set(len(running))
            self._kv_usage.labels(rank).set(min(1, held_tokens / self.capacity_tokens))
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics, with the labels that all of the instance's series have."""
        for metric in self._registry.collect():
            for sample in metric.samples:
                sample.labels.update(self._labels)
            yield metric

    def _gauge(self, name: str, *labels: str) -> Gauge:
        return Gauge(self._full(name), name, [self._names.rank_label, *labels], registry=self._registry)

    def _counter(self, name: str) -> Counter:
        counter = Counter(self._full(name), name, [self._names.rank_label], registry=self._registry)
        for rank in self._ranks:
            counter.labels(rank)  # This serves the series as zero, so that its first rise makes a rate.
        return counter

    def _cached_tokens_counter(self) -> Counter:
        names = self._names
        labels = [names.rank_label, names.source_label]
        counter = Counter(
            self._full(names.cached_tokens), names.cached_tokens, labels, registry=self._registry
        )
        for rank in self._ranks:
            for source in names.local_source, names.storage_source, *names.other_sources:
                counter.labels(rank, source)
        return counter

    def _histogram(self, name: str, buckets: Sequence[float]) -> Histogram:
        labels = [self._names.rank_label]
        histogram = Histogram(self._full(name), name, labels, buckets=buckets, registry=self._registry)
        for rank in self._ranks:
            histogram.labels(rank)
        return histogram

    def _publish_capacity(self) -> None:
        if self._names.capacity_label:
            info = self._gauge(self._names.capacity, self._names.capacity_label)
            for rank in self._ranks:
                info.labels(rank, self.capacity_tokens).set(1)
        else:
            gauge = self._gauge(self._names.capacity)
            for rank in self._ranks:
                gauge.labels(rank).set(self.capacity_tokens)

    def _full(self, name: str) -> str:
        return f"{self._names.prefix}:{name}"
