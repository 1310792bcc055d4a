"""Readings on a terminal."""

from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from twin.specs.probe import ProbeReport
from twin.specs.roles import ROLES
from twin.specs.sample import Sample
from twin.telemetry.cluster_state import Status
from twin.units import UNKNOWN, number, seconds, share, size

_console = Console(markup=False, highlight=False, emoji=False)


def reading(sample: Sample) -> dict[str, Any]:
    """One host's sample in the public shape of `twinpath-agent sample --json`."""
    node = sample.nodes[0].model_dump()
    for instance in sample.instances:
        health = {"state": "ok" if instance.engines else "failed", "detail": instance.detail}
        node["collectors"][instance.name] = health
    engines = [{"instance": i.name} | engine.model_dump() for i in sample.instances for engine in i.engines]
    return node | {"engines": engines}


def show_reading(sample: Sample) -> None:
    node = sample.nodes[0]
    roles = [f"in {n.part_of}" if n.part_of else n.role + " (proposed)" * n.proposed for n in node.nics]
    _table(
        ["NIC", "role", "link", "Gb/s", "received", "sent"],
        [
            [
                nic.name,
                role,
                {True: "up", False: "down", None: UNKNOWN}[nic.up],
                number(nic.speed_bytes_per_s and nic.speed_bytes_per_s * 8e-9),
                size(nic.rx_bytes),
                size(nic.tx_bytes),
            ]
            for nic, role in zip(node.nics, roles, strict=True)
        ],
    )
    _table(
        ["GPU", "busy", "HBM used", "HBM"],
        [
            [gpu.name, share(gpu.busy), size(gpu.hbm_used_bytes), size(gpu.hbm_total_bytes)]
            for gpu in node.gpus
        ],
    )
    _table(
        ["engine", "rank", "waiting", "running", "KV held", "KV tokens"],
        [
            [
                each.name,
                str(e.rank),
                number(e.waiting),
                number(e.running),
                share(e.kv_usage),
                number(e.kv_capacity_tokens),
            ]
            for each in sample.instances
            for e in each.engines
        ],
    )
    _table(
        ["collector", "state", ""],
        [[name, health["state"], health["detail"]] for name, health in reading(sample)["collectors"].items()],
    )


def show_status(status: Status) -> None:
    found = status.diagnosis
    _console.print(found.summary, style="bold")
    for line in found.evidence:
        _console.print(f"- {line}")
    if found.next_step:
        _console.print(f"Next: {found.next_step}")
    legs = [status.first_token_s.of(role) for role in ROLES]
    _table(
        ["measured", *ROLES],
        [
            ["nodes", *(number(status.nodes_reporting.of(role)) for role in ROLES)],
            ["engines", *(number(status.engines_reporting.of(role)) for role in ROLES)],
            ["received by storage NICs", *(size(status.read_bytes_per_s.of(role), "/s") for role in ROLES)],
            ["  of their line rate", *(share(status.storage_nic_use.of(role)) for role in ROLES)],
            ["GPUs busy", *(share(status.gpu_busy.of(role)) for role in ROLES)],
            ["requests waiting", *(number(status.waiting.of(role)) for role in ROLES)],
            ["KV space held", *(share(status.kv_usage.of(role)) for role in ROLES)],
            ["mean first token, this leg", *(seconds(leg.mean if leg else None) for leg in legs)],
        ],
    )
    ttft, tpot = (seconds(each.mean if each else None) for each in (status.ttft_s, status.tpot_s))
    _console.print(f"Mean TTFT end to end: {ttft}. Mean TPOT: {tpot}. Hit rate: {share(status.hit_rate)}.")
    _console.print("A dash means unknown. NIC figures count all traffic, not only KV.")


def show_probe(report: ProbeReport) -> None:
    _console.print(
        f"Measured under {report.policy}: {size(report.bytes_per_s, '/s')} verified, "
        f"over {seconds(report.seconds)}.",
        style="bold",
    )
    rates = {str(path): size(rate, "/s") for path, rate in report.path_bytes_per_s.items()}
    loads = {
        str(path): [number(each.loads), *map(seconds, (each.mean_s, each.p50_s, each.p99_s))]
        for path, each in report.latency.items()
    }
    _table(
        ["read by", "throughput", "loads", "mean", "p50", "p99"],
        [[path, rates.get(path, "in those"), *loads.get(path, [UNKNOWN] * 4)] for path in rates | loads],
    )
    _table(
        ["host", "transport", "read", "busy", "rate while busy", "of line rate"],
        [
            [
                name,
                host.transport,
                size(host.read_bytes),
                share(min(host.busy_s, report.seconds), report.seconds),
                size(host.read_bytes / host.busy_s if host.busy_s else None, "/s"),
                share(host.read_bytes, host.busy_s * host.line_bytes_per_s),
            ]
            for name, host in report.hosts.items()
        ],
    )
    _console.print(
        f"Bad checksums: {report.bad_checksums}. Blocks retried on the other path: {report.retried_blocks}. "
        f"Loads that failed: {report.failed_loads}."
    )
    for note in report.notes:
        _console.print(note)


def _table(headings: list[str], rows: list[list[str]]) -> None:
    table = Table(*headings, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    if rows:
        _console.print(table)
