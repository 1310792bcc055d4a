"""What real engines cannot do of what a scenario simulates."""

from collections.abc import Iterator
from typing import get_args

from twin.cost.instance import InstanceCost
from twin.cost.memory import MemoryLimits, hbm_limit
from twin.deploy import connector, needs
from twin.deploy.processes import has_tp_across_hosts
from twin.errors import InputError
from twin.models.attention.grouped_query import GroupedQueryAttention
from twin.specs.cluster import ClusterSpec
from twin.specs.policy import Switches
from twin.specs.scenario import Scenario
from twin.specs.topology import Engine
from twin.units import listed

ENGINES: tuple[Engine, ...] = get_args(Engine)
ENGINE_NAMES: dict[Engine, str] = {"vllm": "vLLM", "sglang": "SGLang"}


def obstacles(scenario: Scenario) -> list[str]:
    """Return what stands between the scenario and its best engine. With none, it deploys as simulated."""
    return obstacles_on(scenario, best_engine(scenario))


def best_engine(scenario: Scenario) -> Engine:
    """Return vLLM, unless only SGLang starts the layout, or only SGLang runs it as simulated."""

    def shortfall(engine: Engine) -> tuple[bool, bool]:
        return not starts_on(scenario, engine), bool(obstacles_on(scenario, engine))

    return min(ENGINES, key=shortfall)


def starts_on(scenario: Scenario, engine: Engine) -> bool:
    return not any(_why_it_does_not_start(scenario, engine))


def obstacles_on(scenario: Scenario, engine: Engine) -> list[str]:
    """Return why the engine does not start the scenario or, if it does, what it then runs without.

    Each obstacle is a whole sentence or two for the user, with the mend where there is one.
    """
    if refusals := list(_why_it_does_not_start(scenario, engine)):
        return refusals
    own_gaps = _vllm_gaps(scenario) if engine == "vllm" else _sglang_gaps(scenario)
    return [*own_gaps, *_common_gaps(scenario)]


def _why_it_does_not_start(scenario: Scenario, engine: Engine) -> Iterator[str]:
    cluster = scenario.cluster
    try:
        MemoryLimits(cluster, scenario.policy)
    except InputError as error:
        yield f"No engine starts, because {error}."
    yield from _indivisible_heads(cluster)
    yield from _vllm_refusals(cluster) if engine == "vllm" else _sglang_refusals(cluster)


def _indivisible_heads(cluster: ClusterSpec) -> Iterator[str]:
    groups = [group for group in cluster.model.attention if isinstance(group, GroupedQueryAttention)]
    for role, pool in cluster.pools.items():
        for kv_heads in sorted({group.kv_heads for group in groups}):
            if not _one_divides_the_other(kv_heads, pool.tp):
                yield f"No engine shares {kv_heads} KV heads among {pool.tp} GPUs; change cluster.{role}.tp."


def _vllm_refusals(cluster: ClusterSpec) -> Iterator[str]:
    for role in cluster.pools:
        layout = cluster.layout(role)
        if layout.ep not in (1, layout.gpus):
            yield (
                f"vLLM spreads the experts over all of an instance's GPUs or over none, so it cannot run "
                f"{layout}; set cluster.{role}.ep to {layout.gpus}."
            )


def _sglang_refusals(cluster: ClusterSpec) -> Iterator[str]:
    for role, pool in cluster.pools.items():
        layout = cluster.layout(role)
        if not _one_divides_the_other(layout.gpus, pool.hardware.gpus):
            yield (
                f"SGLang needs as many GPUs on each node of an instance, which {role} instances of "
                f"{layout.gpus} GPUs on nodes of {pool.hardware.gpus} do not have."
            )
        if cluster.model.routed_experts % layout.ep:
            yield (
                f"SGLang cannot divide {cluster.model.routed_experts} experts into {layout.ep} equal groups; "
                f"change cluster.{role}.ep."
            )


def _vllm_gaps(scenario: Scenario) -> Iterator[str]:
    cluster = scenario.cluster
    if connector.is_used(scenario, "vllm"):
        yield from _connector_gaps(scenario)
        return
    if cluster.prefill and connector.is_asked_for(scenario):
        yield (
            f"The DualPath connector does not work with {' or '.join(connector.refusals(cluster))}, so the "
            f"commands start stock vLLM, without {listed(_connector_features(scenario))}."
        )
    elif cluster.prefill and scenario.policy.keep_in != "none":
        yield "KV retention needs the DualPath connector, which needs a store, so vLLM retains nothing."
    for role, pool in cluster.pools.items():
        if has_tp_across_hosts(pool) and needs.staging_gb(scenario, role):
            yield (
                f"vLLM offloads KV through one host's shared memory, so with TP across hosts the {role} pool "
                "runs with no DRAM cache and no store."
            )


def _connector_gaps(scenario: Scenario) -> Iterator[str]:
    keep_in = scenario.policy.keep_in
    if scenario.cluster.prefill and keep_in in ("hbm", "hbm+dram"):
        yield "The DualPath connector retains KV only in DRAM, not in HBM; set policy.keep_in to dram."
    for role in scenario.cluster.pools:
        if needs.dram_cache_gb(scenario, role):
            yield (
                f"The DualPath connector cannot run beside vLLM's DRAM offloading, so the {role} pool has "
                f"no DRAM cache; set cluster.{role}.hardware.dram_cache_gb to 0."
            )


def _sglang_gaps(scenario: Scenario) -> Iterator[str]:
    if scenario.cluster.prefill and (features := _connector_features(scenario)):
        yield f"The DualPath connector is for vLLM only, so SGLang runs without {listed(features)}."


def _connector_features(scenario: Scenario) -> list[str]:
    """Return what the policy does between prefill and decode that stock engines do not."""
    policy = scenario.policy
    features = []
    if scenario.cluster.store and policy.second_path:
        features.append("the second read path")
    if scenario.cluster.store and policy.loading != "background":
        features.append(f"{policy.loading} loading through DRAM buffers")
    if policy.keep_in != "none":
        features.append("KV retention")
    return features


def _common_gaps(scenario: Scenario) -> Iterator[str]:
    cluster = scenario.cluster
    if scenario.policy.free_io:
        yield "KV never moves in no time, as it does under policy.free_io; choose another policy."
    if cluster.colocated and scenario.policy.peer_cache:
        yield "The commands let no engine read another node's DRAM; turn policy.peer_cache off."
    yield from _prompts_too_long(cluster, scenario.policy, scenario.workload.longest_tokens)


def _prompts_too_long(cluster: ClusterSpec, policy: Switches, longest_tokens: int | None) -> Iterator[str]:
    if not cluster.prefill or policy.loading != "layerwise" or not longest_tokens:
        return
    fitting_tokens = hbm_limit(InstanceCost.of(cluster, "prefill")).tokens
    if longest_tokens > fitting_tokens:
        yield (
            f"A real prefill engine holds all layers of a prompt in HBM, so it takes {fitting_tokens:,.0f} "
            f"tokens at most, and the workload has up to {longest_tokens:,}; raise cluster.prefill.tp."
        )


def _one_divides_the_other(one: int, other: int) -> bool:
    return one % other == 0 or other % one == 0
