"""Prints a host's reading, a fleet's status and a probe's report on a terminal."""

from collections.abc import Callable
from typing import Any

from rich import box
from rich.table import Table

from twin.io.rich_console import PlainConsole
from twin.specs.hardware import gbps
from twin.specs.pods import PodInstance
from twin.specs.probe import HostReport, LoadLatency, ProbeReport
from twin.specs.sample import CollectorHealth, EngineSample, GpuSample, NicSample, Sample
from twin.telemetry.cluster_state import Status
from twin.telemetry.figures import ByPool, PoolTraffic
from twin.telemetry.histograms import Latency
from twin.units import UNKNOWN, number, seconds, share, size

Row = dict[str, str]
"""A row maps each column's heading to its cell."""
_LINK_STATES = {True: "up", False: "down", None: UNKNOWN}
_console = PlainConsole()


def reading_as_json(sample: Sample) -> dict[str, Any]:
    """Return one host's sample in the public shape of `twinpath-agent sample --json`."""
    [node] = sample.nodes
    collectors = {name: health.model_dump() for name, health in _collector_health(sample).items()}
    engines = [
        {"instance": instance.name, "role": instance.role} | engine.model_dump()
        for instance in sample.instances
        for engine in instance.engines
    ]
    reading = node.model_dump() | {"collectors": collectors, "engines": engines}
    if sample.pods:
        reading["pods"] = [pod.model_dump() for pod in sample.pods.instances]
    return reading


def show_reading(sample: Sample) -> None:
    [node] = sample.nodes
    _print_table([_nic_row(nic) for nic in node.nics])
    for note in sorted({nic.note for nic in node.nics if nic.note}):
        _console.print(note)
    _print_table([_gpu_row(gpu) for gpu in node.gpus])
    _print_table([_pod_row(pod) for pod in sample.pods.instances] if sample.pods else [])
    _print_table([_engine_row(each.name, engine) for each in sample.instances for engine in each.engines])
    _print_table([_collector_row(name, health) for name, health in _collector_health(sample).items()])


def show_status(status: Status) -> None:
    diagnosis = status.diagnosis
    _console.print(diagnosis.summary, style="bold")
    for line in diagnosis.evidence:
        _console.print(f"- {line}")
    if diagnosis.next_step:
        _console.print(f"Next: {diagnosis.next_step}")
    _print_table(_pool_rows(status))
    _console.print(f"{_ttft(status)} Mean TPOT: {_mean(status.tpot_s)}. Hit rate: {share(status.hit_rate)}.")
    nic_note = " NIC figures count all traffic, not only KV." if status.shape.has_store else ""
    _console.print(f"A dash means unknown.{nic_note}")


def _ttft(status: Status) -> str:
    if status.decode_times_prefill and not status.ttft_s:
        return f"Mean TTFT at the engines, prefill included: {_mean(status.engine_ttft_s)}."
    return f"Mean TTFT end to end: {_mean(status.ttft_s)}."


def _pool_rows(status: Status) -> list[Row]:
    roles = status.shape.roles

    def row(label: str, figures: ByPool[Any], format_figure: Callable[[Any], str]) -> Row:
        return {"measured": label} | {role: format_figure(figures.of(role)) for role in roles}

    rows = [row("nodes", status.nodes_reporting, number), row("engines", status.engines_reporting, number)]
    if status.shape.has_store:
        rows.append(row("received by storage NICs", status.read_bytes_per_s, _rate))
        rows.append(row("storage NIC utilisation", status.storage_nic_use, share))
    return [
        *rows,
        row("GPU utilisation", status.gpu_busy, share),
        row("requests waiting", status.waiting, number),
        row("requests running", status.running, number),
        row("KV cache usage", status.kv_usage, share),
        row("preemptions a second", status.traffic, _preemptions),
        row("mean time to first token in this pool", status.first_token_s, _mean),
    ]


def _preemptions(traffic: PoolTraffic | None) -> str:
    return number(traffic.preemptions_per_s if traffic else None, 2)


def show_probe(report: ProbeReport) -> None:
    _console.print(
        f"Measured under {report.policy}: {_rate(report.bytes_per_s)} verified, "
        f"over {seconds(report.seconds)}.",
        style="bold",
    )
    if report.has_failures:
        _console.print("A path failed during the run, so this is not the policy's usual rate.", style="bold")
    throughputs = {str(path): _rate(rate) for path, rate in report.path_bytes_per_s.items()}
    latencies = {str(path): latency for path, latency in report.latency.items()}
    for path in latencies:
        # A split load's bytes count for the paths that it took.
        throughputs.setdefault(path, "counted above")
    _print_table([_path_row(path, rate, latencies.get(path)) for path, rate in throughputs.items()])
    _print_table([_host_row(name, host, report.seconds) for name, host in report.hosts.items()])
    _console.print(
        f"Bad checksums: {report.bad_checksums}. Blocks retried on the other path: {report.retried_blocks}. "
        f"Loads that failed: {report.failed_loads}."
    )
    for note in report.notes:
        _console.print(note)


def _collector_health(sample: Sample) -> dict[str, CollectorHealth]:
    """Return the health of the node's collectors. Each engine's scraper is listed as one of them."""
    [node] = sample.nodes
    health = node.collectors | sample.collectors
    for instance in sample.instances:
        health[instance.name] = CollectorHealth(
            state="ok" if instance.engines else "failed", detail=instance.detail
        )
    return health


def _nic_row(nic: NicSample) -> Row:
    speed_gbps = None if nic.speed_bytes_per_s is None else nic.speed_bytes_per_s / gbps(1)
    return {
        "NIC": nic.name,
        "role": _nic_role(nic),
        "link": _LINK_STATES[nic.up],
        "Gb/s": number(speed_gbps),
        "received": size(nic.rx_bytes),
        "sent": size(nic.tx_bytes),
    }


def _nic_role(nic: NicSample) -> str:
    if nic.part_of:
        return f"in {nic.part_of}"
    return f"{nic.role} (proposed)" if nic.proposed else nic.role


def _gpu_row(gpu: GpuSample) -> Row:
    return {
        "GPU": gpu.name,
        "utilisation": share(gpu.busy),
        "HBM used": size(gpu.hbm_used_bytes),
        "HBM": size(gpu.hbm_total_bytes),
    }


def _pod_row(pod: PodInstance) -> Row:
    return {
        "pod": pod.name,
        "role": pod.role,
        "nodes": ", ".join(pod.nodes) or UNKNOWN,
        "address": pod.url or UNKNOWN,
        "state": pod.detail.removeprefix("is ") or pod.state,
    }


def _engine_row(instance_name: str, engine: EngineSample) -> Row:
    return {
        "engine": instance_name,
        "rank": str(engine.rank),
        "waiting": number(engine.waiting),
        "running": number(engine.running),
        "KV cache usage": share(engine.kv_usage),
        "capacity in tokens": number(engine.kv_capacity_tokens),
    }


def _collector_row(name: str, health: CollectorHealth) -> Row:
    return {"collector": name, "state": health.state, "detail": health.detail}


def _path_row(path: str, throughput: str, latency: LoadLatency | None) -> Row:
    return {
        "read by": path,
        "throughput": throughput,
        "loads": number(latency.loads if latency else None),
        "mean": seconds(latency.mean_s if latency else None),
        "p50": seconds(latency.p50_s if latency else None),
        "p99": seconds(latency.p99_s if latency else None),
    }


def _host_row(name: str, host: HostReport, run_s: float) -> Row:
    return {
        "host": name,
        "transport": host.transport,
        "read": size(host.read_bytes),
        "busy": share(min(host.busy_s, run_s), run_s),
        "rate while busy": _rate(host.read_bytes / host.busy_s if host.busy_s else None),
        "of line rate": share(host.read_bytes, host.busy_s * host.line_bytes_per_s),
    }


def _rate(bytes_per_s: float | None) -> str:
    return size(bytes_per_s, "/s")


def _mean(latency: Latency | None) -> str:
    return seconds(latency.mean if latency else None)


def _print_table(rows: list[Row]) -> None:
    if not rows:
        return
    table = Table(*rows[0].keys(), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row.values())
    _console.print(table)
