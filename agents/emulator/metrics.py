"""An emulated instance's metrics, under its engine's names."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from agents.emulator.fleet import Engine
from agents.emulator.timer import EngineTimer

_NAMES = {
    "waiting": ("num_requests_waiting", "num_queue_reqs"),
    "running": ("num_requests_running", "num_running_reqs"),
    "usage": ("kv_cache_usage_perc", "token_usage"),
    "capacity": ("cache_config_info", "max_total_num_tokens"),
    "requests": ("request_success", "num_requests"),
    "cached": ("prompt_tokens_cached_by_source", "cached_tokens"),
    "tpot": ("request_time_per_output_token_seconds", "inter_token_latency_seconds"),
    "prompts": ("request_prompt_tokens", "prompt_tokens_histogram"),
    "outputs": ("request_generation_tokens", "generation_tokens_histogram"),
}
_SECONDS = (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80)
_TOKENS = [first * 10**power for power in range(7) for first in (1, 2, 5)]


class Metrics:
    def __init__(self, engine: Engine, pace: EngineTimer) -> None:
        self._pace, self._vllm, self._registry = pace, engine == "vllm", CollectorRegistry()
        self.capacity_tokens = pace.cost.kv_capacity_bytes // max(1, pace.cost.kv_bytes_per_token)
        rank, registry = ["engine" if self._vllm else "dp_rank"], self._registry

        def name(key: str) -> str:
            return f"{engine}:{_NAMES.get(key, (key, key))[not self._vllm]}"

        self._gauges = {
            key: Gauge(name(key), key, rank, registry=registry) for key in ("waiting", "running", "usage")
        }
        self._counters = {
            key: Counter(name(key), key, rank, registry=registry)
            for key in ("requests", "prompt_tokens", "generation_tokens")
        }
        self._cached = Counter(
            name("cached"), "hits", [*rank, "source" if self._vllm else "cache_source"], registry=registry
        )
        self._histograms = {
            key: Histogram(
                name(key), key, rank, buckets=_TOKENS if key.endswith("ts") else _SECONDS, registry=registry
            )
            for key in ("time_to_first_token_seconds", "tpot", "prompts", "outputs")
        }
        capacity = Gauge(
            name("capacity"), "capacity", rank + ["kv_cache_size_tokens"] * self._vllm, registry=registry
        )
        self.storage = "disk" if self._vllm else "storage"
        for number in range(pace.cost.layout.dp):
            capacity.labels(number, *[self.capacity_tokens] * self._vllm).set(
                1 if self._vllm else self.capacity_tokens
            )
            for each in (*self._counters.values(), *self._histograms.values()):
                each.labels(number)
            for source in [self.storage] + ["p2p", "external_unspecified"] * self._vllm:
                self._cached.labels(number, source)

    def cached(self, rank: int, source: str, tokens: int) -> None:
        self._cached.labels(rank, source).inc(tokens)

    def served(
        self, rank: int, prompt_tokens: int, output_tokens: int, first_s: float, rest_s: float
    ) -> None:
        for key, value in (
            ("requests", 1),
            ("prompt_tokens", prompt_tokens),
            ("generation_tokens", output_tokens),
        ):
            self._counters[key].labels(rank).inc(value)
        seen = {"time_to_first_token_seconds": first_s, "prompts": prompt_tokens, "outputs": output_tokens}
        for key, each in (
            seen | ({"tpot": rest_s / (output_tokens - 1)} if output_tokens > 1 else {})
        ).items():
            self._histograms[key].labels(rank).observe(each)

    def text(self) -> bytes:
        pace = self._pace
        for rank in range(pace.cost.layout.dp):
            running = [work.tokens for work in pace.running if work.rank == rank]
            self._gauges["waiting"].labels(rank).set(
                sum(work.rank == rank for work in pace.loading + pace.waiting)
            )
            self._gauges["running"].labels(rank).set(len(running))
            self._gauges["usage"].labels(rank).set(min(1, sum(running) / self.capacity_tokens))
        return generate_latest(self._registry)
