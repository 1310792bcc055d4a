"""A scenario in a few lines, so that the user sees what the form describes before anything runs."""

from typing import Any

from dash import html

from controlplane.whatif.schemas import UploadedTrace
from dashboard.forms import number_text
from dashboard.starting_point.fields import POLICY_LINES
from twin.cost.memory import MemoryLimits
from twin.errors import InputError
from twin.specs.cluster import ClusterSpec
from twin.specs.roles import Role
from twin.specs.scenario import Scenario
from twin.specs.workload import Slo, Workload
from twin.units import counted, per_second, seconds, size

BYTES_PER_GB = 1e9


def summary(scenario: Scenario, trace: UploadedTrace | None, load: float, *, with_layout: bool) -> html.Dl:
    cluster = scenario.cluster
    lines = {"Model": _model_text(cluster)}
    if with_layout:
        for role in cluster.pools:
            lines[role.capitalize()] = _pool_text(cluster, role)
    lines["Cache"] = _cache_text(scenario)
    workload = _workload_text(scenario.workload, trace)
    lines["Load"] = workload if load == 1 else f"{number_text(load)} times this: {workload}"
    lines["SLO"] = _slo_text(scenario.slo)
    lines["Policy"] = f"{scenario.policy.preset}: {POLICY_LINES[scenario.policy.preset]}"
    if scenario.faults:
        lines["Faults"] = "; ".join(map(str, scenario.faults))
    entries: list[Any] = []
    for term, text in lines.items():
        entries += [html.Dt(term), html.Dd(text)]
    return html.Dl(entries)


def misfit(scenario: Scenario) -> str | None:
    """Return why the model's weights do not fit the layout, or None if they do."""
    try:
        MemoryLimits(scenario.cluster, scenario.policy)
    except InputError as error:
        return str(error)
    return None


def _model_text(cluster: ClusterSpec) -> str:
    model = cluster.model
    name = model.preset or f"{model.parameters / 1e9:,.1f} billion parameters"
    text = f"{name}, with {cluster.precision or model.precision} weights and {cluster.kv_dtype} KV"
    drafts = cluster.mtp.draft_tokens
    return f"{text}, and {counted(drafts, 'MTP draft token')}" if drafts else text


def _pool_text(cluster: ClusterSpec, role: Role) -> str:
    pool = cluster.pool(role)
    layout = cluster.layout(role)
    nodes = counted(pool.nodes, f"{pool.hardware.preset or 'custom'} node")
    replicas = counted(cluster.instance_count(role), "replica")
    return f"{nodes} ({counted(pool.gpus, 'GPU')}), as {replicas} of {layout}"


def _cache_text(scenario: Scenario) -> str:
    cluster = scenario.cluster
    hardware = cluster.pool(cluster.prefilling_role).hardware
    tiers = []
    if scenario.policy.local_cache:
        tiers.append(f"HBM and {size(hardware.dram_cache_gb * BYTES_PER_GB)} of DRAM a node")
    if scenario.policy.uses_buffers and cluster.prefill:
        tiers.append(f"a buffer of {size(hardware.buffer_gb * BYTES_PER_GB)} a node")
    if cluster.store is None:
        tiers.append("no shared store")
    else:
        capacity_gb = cluster.store.capacity_gb
        capacity = size(capacity_gb * BYTES_PER_GB) if capacity_gb else "unlimited size"
        tiers.append(f"a shared store of {capacity}, through {counted(hardware.storage_nics, 'NIC')} a node")
    return "; ".join(tiers)


def _workload_text(workload: Workload, trace: UploadedTrace | None) -> str:
    if workload.classes:
        return "; ".join(f"{each.name}: {_workload_text(each, trace)}" for each in workload.classes)
    if workload.trace:
        requests = f"the {trace.requests:,} requests of {trace.name}" if trace else workload.trace
    elif workload.observed:
        requests = "requests like those measured"
    else:
        requests = f"{workload.preset} turns" if workload.preset else "a benchmark's requests"
    if workload.requests_per_s:
        rate = per_second(workload.requests_per_s)
        return f"{requests}, played at {rate} a second for {seconds(workload.duration_s)}"
    if workload.rate:
        return f"{requests}, with {per_second(workload.rate)} new trajectories a second"
    return requests if workload.trace else f"{workload.agents:,} agents that send {requests}"


def _slo_text(slo: Slo) -> str:
    return f"{slo.statistic} TTFT up to {seconds(slo.ttft_s)}, and TPOT up to {seconds(slo.tpot_s)}"
