"""A tally is a sample as sums that add across nodes and across seconds. A key that is missing is unknown."""

from collections import defaultdict
from functools import lru_cache

from twin.specs.sample import Bins, ConnectorSample, EngineSample, Histogram, NodeSample, Sample
from twin.telemetry.histograms import common_bin, length_bin

Tally = dict[str, float]
MOST_KEYS = 2000
"""Past this, as when an agent keeps inventing edges, histograms move to the common ones."""


def add_into(total: Tally, part: Tally, times: float = 1) -> Tally:
    for key, value in part.items():
        total[key] = total.get(key, 0) + value * times
    if len(total) > MOST_KEYS:
        for key in [key for key in total if "|" in key]:
            name, low, high = key.split("|")
            count = total.pop(key)
            common = length_bin if name.endswith("_lengths") else common_bin
            _add(total, _bin_key(name, *common((float(low) + float(high)) / 2)), count)
    return total


def quotient(top: float, bottom: float | None) -> float | None:
    """Unknown where the divisor is missing or next to nothing."""
    return top / bottom if bottom and bottom > 1e-9 else None


def seconds_of(sample: Sample, at: float) -> range:
    """The whole seconds that stand for its interval. One source's samples tile time exactly."""
    return range(round(at - sample.interval_s), round(at))


def tally_of(sample: Sample) -> Tally:
    """For one second of its interval. Keys of a side start with its role, or with `other` if it has none."""
    tally: Tally = {}
    for node in sample.nodes:
        _add_side(tally, node.role, node_tally(node))
    for instance in sample.instances:
        side: Tally = {"restarts": instance.restarted / sample.interval_s} if instance.engines else {}
        for engine in instance.engines:
            _add_engine(side, engine, sample.interval_s)
        _add_side(tally, instance.role, side)
    _add_histogram(tally, "ttft", sample.ttft, sample.interval_s)
    _add_histogram(tally, "tpot", sample.tpot, sample.interval_s)
    for role, rate in sample.asked_bytes_per_s.items():
        _add(tally, f"{role}.asked_bytes", rate)
    for reason, count in (sample.queued or {}).items():
        _add(tally, f"queued_{reason}", count)
    if phases := sample.phases:
        for phase, sum_s in phases.sums_s.items():
            _add(
                tally, f"phase_{phase}", sum_s / sample.interval_s, out_of=phases.requests / sample.interval_s
            )
    return tally


def node_tally(node: NodeSample) -> Tally:
    tally: Tally = {"nodes": 1}
    for nic in node.nics:
        if nic.role == "other" or nic.rx_bytes_per_s is None:
            continue
        load = (
            nic.rx_bytes_per_s if nic.role == "storage" else max(nic.rx_bytes_per_s, nic.tx_bytes_per_s or 0)
        )
        _add(tally, f"{nic.role}_bytes", load)
        if nic.speed_bytes_per_s and nic.up is not False:
            _add(tally, f"{nic.role}_use", load, out_of=nic.speed_bytes_per_s)
    if speed := tally.get("storage_use/"):
        _add(tally, "read_backlog", node.read_queue_bytes, out_of=speed)
    _add(tally, "kept_bytes", node.kept_bytes_per_s)
    _add(tally, "reads_in_flight", node.reads_in_flight)
    for gpu in node.gpus:
        _add(tally, "gpu_busy", gpu.busy, out_of=1)
    return tally


def _add_engine(tally: Tally, engine: EngineSample, interval_s: float) -> None:
    _add(tally, "engines", None if engine.waiting is None else 1)
    _add(tally, "waiting", engine.waiting)
    _add(tally, "loading", engine.loading)
    _add(tally, "running", engine.running)
    _add(tally, "kv_usage", engine.kv_usage, out_of=1)
    _add(tally, "requests", engine.requests_per_s)
    _add(tally, "prompt_tokens", engine.prompt_tokens_per_s)
    _add(tally, "generated_tokens", engine.generated_tokens_per_s)
    _add(tally, "preemptions", engine.preemptions_per_s)
    _add(tally, "failed_transfers", engine.failed_transfers_per_s)
    if engine.hit_tokens_per_s is not None and engine.prompt_tokens_per_s is not None:
        _add(tally, "hit", sum(engine.hit_tokens_per_s.values()), out_of=engine.prompt_tokens_per_s)
        for tier, tokens in engine.hit_tokens_per_s.items():
            _add(tally, f"hit_{tier}", tokens)
    _add_histogram(tally, "first_token", engine.first_token, interval_s)
    _add_histogram(tally, "tpot", engine.tpot, interval_s)
    _add_histogram(tally, "storage_read", engine.storage_read, interval_s)
    _add_bins(tally, "prompt_lengths", engine.prompt_lengths, interval_s)
    _add_bins(tally, "output_lengths", engine.output_lengths, interval_s)
    if engine.connector:
        _add_connector(tally, engine.connector)


def _add_connector(tally: Tally, connector: ConnectorSample) -> None:
    """These bytes have keys of their own, since a storage NIC may count the same ones."""
    _add(tally, "connector_kept_bytes", connector.kept_bytes_per_s)
    _add(tally, "store_failures", connector.store_failures_per_s)
    if reading := connector.reading:
        _add(tally, "connector_read_bytes", reading.bytes_per_s)
        rate_when_busy = quotient(reading.bytes_per_s, reading.busy) or 0
        _add(tally, "connector_backlog", connector.read_queue_bytes, out_of=rate_when_busy)
    if size := sum(connector.buffer_bytes.values()):
        _add(tally, "buffer_use", connector.buffer_bytes.get("in_use"), out_of=size)
        _add(tally, "retained_bytes", connector.buffer_bytes.get("retained"))


def _add(tally: Tally, key: str, value: float | None, out_of: float | None = None) -> None:
    """A ratio keeps its denominator beside it, under `key/`."""
    if value is not None:
        tally[key] = tally.get(key, 0) + value
        if out_of is not None:
            tally[key + "/"] = tally.get(key + "/", 0) + out_of


def _add_histogram(tally: Tally, key: str, histogram: Histogram | None, interval_s: float) -> None:
    if histogram is not None:
        _add(tally, key, histogram.sum_s / interval_s)
        _add_bins(tally, key, histogram.bins, interval_s)


def _add_bins(tally: Tally, key: str, bins: Bins | None, interval_s: float) -> None:
    for low, high, count in bins or ():
        _add(tally, _bin_key(key, low, high), count / interval_s)


def bins_in(tally: Tally) -> dict[str, list[tuple[float, float, float]]]:
    """By the histogram's name. One that it lacks is empty."""
    bins = defaultdict[str, list[tuple[float, float, float]]](list)
    for key, count in tally.items():
        if "|" in key:
            name, low, high = key.split("|")
            bins[name].append((float(low), float(high), count))
    return bins


@lru_cache(maxsize=4096)
def _bin_key(name: str, low: float, high: float | None) -> str:
    return f"{name}|{low:.3g}|{low if high is None else high:.3g}"


def _add_side(tally: Tally, role: str | None, part: Tally) -> None:
    add_into(tally, {f"{role or 'other'}.{key}": value for key, value in part.items()})
