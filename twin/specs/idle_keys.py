"""The dotted keys that a scenario accepts but gives nothing to act on."""

from collections.abc import Iterable, Iterator

from twin.specs.scenario import Scenario
from twin.specs.workload import OTHER_LOAD_KEYS, Workload

PAIR_SWITCHES = (
    "second_path",
    "read_by",
    "split_reads",
    "overtakes",
    "read_ahead_s",
    "alpha_s",
    "loading",
    "local_cache",
    "keep_in",
    "keep_s",
    "copy_with",
)
"""These switches act only on prefill and decode pools."""

IdleKey = tuple[str, str]


def idle_keys(scenario: Scenario) -> dict[str, str]:
    """Return each such key with the reason, which is a clause that can follow "since"."""
    return dict([*_of_cluster(scenario), *_of_policy(scenario)]) | idle_workload_keys(scenario)


def idle_in_all(scenarios: Iterable[Scenario]) -> dict[str, str]:
    """Return the keys that none of the scenarios has a use for, each with the first one's reason."""
    first, *others = (idle_keys(scenario) for scenario in scenarios)
    return {key: reason for key, reason in first.items() if all(key in idle for idle in others)}


def idle_workload_keys(scenario: Scenario) -> dict[str, str]:
    workload = scenario.workload
    prefixes = [f"workload.classes.{each.name}" for each in workload.classes] or ["workload"]
    return {
        f"{prefix}.{key}": reason
        for prefix, part in zip(prefixes, workload.parts, strict=True)
        for key, reason in idle_keys_of(part)
    }


def idle_keys_of(part: Workload) -> Iterator[IdleKey]:
    """Yield the idle keys of one class, or of a workload with no classes, by their own names."""
    if part.requests_per_s:
        for key in OTHER_LOAD_KEYS:
            yield key, "requests_per_s sets the load"
    if part.trace is not None:
        return
    yield "time_scale", "the workload plays no trace; to change its load, give agents or a multiple"
    if not part.think_s:
        yield "think_share", "think_s is 0"
    if not part.pause_s:
        yield "max_think_s", "the agents do not pause between turns"


def _of_cluster(scenario: Scenario) -> Iterator[IdleKey]:
    cluster = scenario.cluster
    policy = scenario.policy
    if not cluster.mtp.draft_tokens:
        yield "cluster.mtp.acceptance", "cluster.mtp.draft_tokens is 0"
    for role in cluster.pools:
        hardware = f"cluster.{role}.hardware"
        if role == "decode":
            yield f"{hardware}.dram_cache_gb", "decode nodes have no prefix cache"
        if role == "prefill" and not policy.local_cache:
            yield f"{hardware}.dram_cache_gb", "prefill has no prefix cache; set policy.local_cache=true"
        if role == "colocated" or not policy.uses_buffers:
            yield f"{hardware}.buffer_gb", "stock engines have no DRAM buffer; their cache is dram_cache_gb"
        if not cluster.store:
            for key in ("storage_nics", "storage_nic_gbps"):
                yield f"{hardware}.{key}", "the cluster has no store"


def _of_policy(scenario: Scenario) -> Iterator[IdleKey]:
    """A key may come twice, and the later reason is then the more basic one."""
    cluster = scenario.cluster
    policy = scenario.policy
    if policy.keep_in == "none":
        yield "policy.keep_s", "policy.keep_in is none"
        yield "policy.overtakes", "policy.keep_in is none"
    if policy.read_by != "finish-time":
        yield "policy.split_reads", "policy.read_by is not finish-time"
    if not cluster.prefill:
        for switch in PAIR_SWITCHES:
            yield f"policy.{switch}", "the cluster has no prefill and decode pools"
    if not cluster.colocated:
        yield "policy.peer_cache", "the cluster has no colocated pool"
    if not (cluster.colocated and cluster.prefill):
        yield "policy.disaggregate_tokens", "no colocated pool stands beside prefill and decode"
    if not scenario.workload.classes:
        yield "policy.class_overtakes", "the workload has no classes"
