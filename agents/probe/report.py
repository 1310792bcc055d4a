"""A run's counters, as its report."""

import numpy as np

from agents.probe.hosts import Hosts
from agents.probe.replay import Replay
from twin.schema import brief
from twin.specs.definition import ClusterDefinition
from twin.specs.probe import HostReport, LoadLatency, ProbeReport
from twin.specs.roles import ROLES

BUSY_CORES = 0.9


def report_of(
    policy: str, seconds: float, definition: ClusterDefinition, hosts: Hosts, replay: Replay
) -> ProbeReport:
    assert definition.cluster
    counters = hosts.counters
    rates = {role: sum(each.verified_bytes[role] for each in counters.values()) / seconds for role in ROLES}
    found = {
        node.name: HostReport(
            role=node.role,
            line_bytes_per_s=node.storage_bytes_per_s,
            read_bytes=(counted := counters[node.name]).read_bytes,
            busy_s=counted.busy_s,
            cpu_cores=counted.cpu_s / (counted.seconds or seconds),
            transport=hosts.peers[node.name].transport,
            past_page_cache=hosts.peers[node.name].past_page_cache,
        )
        for node in definition.topology().nodes
    }
    notes = ["The bytes stop in prefill's host memory: no GPU is involved, and no collective competes."]
    notes += [*hosts.silent.values(), *replay.failures[:1]]
    notes += [
        f"{name} took the other path after: {it.last_failure}"
        for name, it in counters.items()
        if it.last_failure
    ]
    for name, host in found.items():
        if not host.past_page_cache:
            notes.append(
                f"{name}'s mount has no direct I/O, so some reads may have come from its page cache."
            )
        if host.cpu_cores > BUSY_CORES:
            notes.append(f"{name}'s probe used {host.cpu_cores:.1f} cores, so it may itself be the limit.")
    return ProbeReport(
        policy=policy,
        calibration=brief(definition.cluster.calibration),
        seconds=seconds,
        block_bytes=hosts.setup.format.kv_bytes,
        bytes_per_s=sum(rates.values()),
        path_bytes_per_s=rates,
        latency={path: _latency(times_s) for path, times_s in replay.latencies_s.items()},
        hosts=found,
        retried_blocks=sum(each.retried_blocks for each in counters.values()),
        bad_checksums=sum(each.bad_checksums for each in counters.values()),
        failed_loads=len(replay.failures),
        notes=notes,
    )


def _latency(times_s: list[float]) -> LoadLatency:
    p50_s, p99_s = np.percentile(times_s, [50, 99])
    return LoadLatency(loads=len(times_s), mean_s=np.mean(times_s), p50_s=p50_s, p99_s=p99_s)
