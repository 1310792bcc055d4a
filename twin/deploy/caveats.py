"""The lesser ways in which real engines differ from the simulated ones. None is a reason not to deploy."""

from collections.abc import Iterator

from twin.deploy import connector, needs
from twin.deploy.processes import engines_on_a_node
from twin.deploy.sglang import decode_can_write
from twin.specs.scenario import Scenario
from twin.specs.topology import Engine


def caveats(scenario: Scenario, engine: Engine) -> list[str]:
    has_connector = connector.is_used(scenario, engine)
    tiers = _connector_caveats(scenario) if has_connector else _stock_caveats(scenario)
    own = _sglang_caveats(scenario) if engine == "sglang" else iter(())
    return [*tiers, *own, *_layout_caveats(scenario, engine)]


def _connector_caveats(scenario: Scenario) -> Iterator[str]:
    yield "The DualPath connector has been tested on a CPU and over TCP, and never on a GPU or over RDMA."
    store = scenario.cluster.store
    if store and not store.capacity_gb:
        yield (
            "The simulated store has no limit, so `store_gb` is null and the connector evicts nothing. "
            "Choose a size with `twinpath cache scenario.yaml`, and give it to every engine."
        )
    if scenario.cluster.prefill and scenario.policy.copy_with == "rdma":
        yield "The connector copies KV into a GPU with CUDA, where the simulation has RDMA Writes."
    if needs.windowed_layers(scenario.cluster.model):
        yield "With the connector, vLLM keeps the whole KV of sliding-window layers, which costs HBM."


def _stock_caveats(scenario: Scenario) -> Iterator[str]:
    cluster = scenario.cluster
    shares_dram = any(
        needs.dram_cache_gb(scenario, role) and engines_on_a_node(pool) > 1
        for role, pool in cluster.pools.items()
    )
    if shares_dram:
        yield (
            "Each engine gets its own part of a node's DRAM cache, which the simulated engines share. "
            "So a request hits there only if it returns to the same engine."
        )
    if cluster.store:
        size = f" down to {cluster.store.capacity_gb:,g} GB" if cluster.store.capacity_gb else ""
        yield f"These commands evict nothing from the store, so let the store expire its oldest files{size}."
        if len({pool.tp for pool in cluster.pools.values()}) > 1:
            yield "Pools that differ in TP may not find each other's KV in the store, and then recompute it."
    elif cluster.prefill and scenario.policy.loading != "background":
        yield "KV goes from GPU to GPU when a prompt is done, and not through the simulated DRAM buffers."


def _sglang_caveats(scenario: Scenario) -> Iterator[str]:
    cluster = scenario.cluster
    if not cluster.decode:
        return
    yield "SGLang's decode engines keep no prefix cache, so prefill sends them every prompt whole."
    if cluster.store and not decode_can_write(cluster):
        yield "SGLang's decode engines do not store this model's KV, so the next turn recomputes each answer."


def _layout_caveats(scenario: Scenario, engine: Engine) -> Iterator[str]:
    cluster = scenario.cluster
    if cluster.prefill and scenario.policy.quota_s is not None:
        yield (
            "No real engine limits a pass by its attention time. "
            "To see what that changes, simulate with `--set policy.quota_s=null`."
        )
    if any(layout.dp > 1 and layout.ep > 1 for layout in map(cluster.layout, cluster.pools)):
        option = "--all2all-backend" if engine == "vllm" else "--moe-a2a-backend"
        yield (
            "The simulation sends each token only to its experts' GPUs, as DeepEP does. The engine's default "
            f"starts anywhere but sends more, so add `{option}` with a kernel that your image has."
        )
    if needs.block_tokens(cluster) != cluster.block_tokens:
        yield f"The engines' blocks have {needs.block_tokens(cluster)} tokens, not {cluster.block_tokens}."
