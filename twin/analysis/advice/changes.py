"""The changes that an expert would try, the least effort first.

A change turns a design into a few others, of which the cheapest is kept. It brings along what it needs: a
larger cache comes with routing by prefix, and DualPath with prefill and decode pools and a store.
"""

from collections.abc import Callable
from enum import Flag, auto
from functools import partial
from typing import NamedTuple

from twin.analysis.advice.layouts import LayoutChooser, with_layout
from twin.analysis.sizing.design import (
    LARGE_BUFFER_GB,
    fewest_nodes,
    large_dram_cache_gb,
    pool_of,
    precision_on,
    with_cluster,
    with_hardware,
)
from twin.cost.cache_capacity import caching_roles, follows_prefixes
from twin.specs.cluster import Mtp, Storage
from twin.specs.hardware import Hardware
from twin.specs.policy import SCORE_WEIGHTS, Policy
from twin.specs.roles import DISAGGREGATED_ROLES
from twin.specs.scenario import Scenario

OTHER_LAYOUTS = 3
"""This many other layouts are tried, shared among the pools."""
MOST_STORAGE_NICS = 4
DUALPATH = "dualpath"
PREFIX_ROUTING = "prefix-routing"
RESIZE = "resize"
RETENTION = "retention"
SHARED_STORE = "shared-store"
PREFILL_ONLY = "prefill-only"
KEPT_SWITCHES = ("batch_sequences", "class_overtakes", "cache_windows", "retries", "lanes")
"""These describe the engines and the fabric, so they stay as they are under another preset."""


class DoesNotApply(Exception):
    """The message is a sentence that says why the change does not apply to this design."""


class Effect(Flag):
    """This is what is known of a change before it is simulated."""

    NONE = 0
    ADDS_TO_OTHERS = auto()
    """It leaves the pools and their layouts alone, so it can be made on top of any other change."""
    NEVER_SLOWS = auto()
    SPEEDS_READS = auto()
    """It does nothing but bring cached KV to prefill sooner."""
    NEEDS_CONNECTOR = auto()


class Change(NamedTuple):
    name: str
    title: str
    """The title is an instruction, such as `Route by prefix`."""
    designs: Callable[[Scenario, LayoutChooser], list[Scenario]]
    effects: Effect = Effect.NONE


def changes_for(other_hardware: list[Hardware]) -> list[Change]:
    adds = Effect.ADDS_TO_OTHERS
    second_path = Effect.NEEDS_CONNECTOR | Effect.SPEEDS_READS
    more_nics = adds | Effect.SPEEDS_READS | Effect.NEVER_SLOWS
    return [
        Change(RESIZE, "Change only the number of nodes", lambda design, _: [design]),
        Change(PREFIX_ROUTING, "Route by prefix", _route_by_prefix, adds),
        Change("more-dram", "Enlarge the DRAM cache", _enlarge_dram_cache, adds | Effect.NEVER_SLOWS),
        Change(SHARED_STORE, "Add a shared store", _add_store, adds),
        Change("fp8-kv", "Keep KV in FP8", _use_fp8_kv, adds | Effect.NEVER_SLOWS),
        Change("mtp", "Decode with MTP", _use_mtp, adds),
        Change("layout", "Change the layout", _change_layout),
        Change("colocation", "Colocate prefill and decode", _colocate),
        Change("disaggregation", "Disaggregate prefill and decode", _disaggregate),
        Change(PREFILL_ONLY, "Give prefill a pool that loads KV layerwise from a store", _read_on_prefill),
        Change(DUALPATH, "Adopt DualPath", _adopt_dualpath, second_path),
        Change(RETENTION, "Adopt DualPath with KV retention", _retain_kv, second_path),
        Change("more-storage-nics", "Double the storage NICs", _double_storage_nics, more_nics),
        *(_move_to(hardware) for hardware in other_hardware),
    ]


def _route_by_prefix(design: Scenario, layouts: LayoutChooser) -> list[Scenario]:
    routed = _routed_by_prefix(design)
    if routed.policy == design.policy:
        raise DoesNotApply("Requests are routed by prefix already.")
    return [routed]


def _enlarge_dram_cache(design: Scenario, layouts: LayoutChooser) -> list[Scenario]:
    larger = _routed_by_prefix(design)
    roles = caching_roles(larger.cluster, larger.policy)
    hardware = [larger.cluster.pool(role).hardware for role in roles]
    if all(each.dram_cache_gb == large_dram_cache_gb(each) for each in hardware):
        raise DoesNotApply("The DRAM cache is already as large as such a node usually allows.")
    for role, each in zip(roles, hardware, strict=True):
        larger = with_hardware(larger, [role], dram_cache_gb=large_dram_cache_gb(each))
    return [larger]


def _add_store(design: Scenario, layouts: LayoutChooser) -> list[Scenario]:
    if design.cluster.store:
        raise DoesNotApply("The fleet has a shared store already.")
    return [_with_store(_routed_by_prefix(design))]


def _use_fp8_kv(design: Scenario, layouts: LayoutChooser) -> list[Scenario]:
    cluster = design.cluster
    own_bytes = cluster.model.kv_bytes_per_token(cluster.kv_dtype)
    fp8_bytes = cluster.model.kv_bytes_per_token("fp8")
    if fp8_bytes >= own_bytes:
        raise DoesNotApply(f"KV is kept in {cluster.kv_dtype}, and FP8 would make it no smaller.")
    pools: dict[str, object] = {}
    for role, pool in cluster.pools.items():
        if pool.kv_cache_tokens:
            tokens = pool.kv_cache_tokens * own_bytes // fp8_bytes
            pools[role] = pool.model_copy(update={"kv_cache_tokens": tokens})
    return [with_cluster(design, kv_dtype="fp8", **pools)]


def _use_mtp(design: Scenario, layouts: LayoutChooser) -> list[Scenario]:
    mtp = design.cluster.mtp
    if mtp.draft_tokens:
        raise DoesNotApply("The engines use MTP already.")
    return [with_cluster(design, mtp=Mtp(draft_tokens=1, acceptance=mtp.acceptance))]


def _change_layout(design: Scenario, layouts: LayoutChooser) -> list[Scenario]:
    cluster = design.cluster
    designs = layouts.best(design)
    for role in cluster.pools:
        others = [layout for layout in layouts.ranked(design, role) if layout != cluster.layout(role)]
        designs += [
            with_layout(design, role, layout) for layout in others[: OTHER_LAYOUTS // len(cluster.pools)]
        ]
    designs = [each for each in _distinct(designs) if each != design]
    if not designs:
        raise DoesNotApply("No other layout holds the longest request and can meet the SLO.")
    return designs


def _colocate(design: Scenario, layouts: LayoutChooser) -> list[Scenario]:
    cluster = design.cluster
    if not cluster.decode:
        raise DoesNotApply("The fleet is colocated already.")
    colocated = with_cluster(design, prefill=None, decode=None, colocated=cluster.colocated or cluster.decode)
    return _in_good_layouts(_under(colocated, "stock"), layouts)


def _disaggregate(design: Scenario, layouts: LayoutChooser) -> list[Scenario]:
    if not design.cluster.colocated:
        raise DoesNotApply("The fleet is disaggregated already.")
    return _in_good_layouts(_under(_disaggregated(design), "stock"), layouts)


def _read_on_prefill(design: Scenario, layouts: LayoutChooser) -> list[Scenario]:
    if reads_layerwise(design):
        raise DoesNotApply("Prefill nodes load KV layerwise from a store already.")
    return _with_connector(design, layouts, PREFILL_ONLY)


def _adopt_dualpath(design: Scenario, layouts: LayoutChooser) -> list[Scenario]:
    if reads_layerwise(design) and design.policy.second_path:
        raise DoesNotApply("The fleet uses DualPath already.")
    if reads_layerwise(design):
        preset = DUALPATH if design.policy.preset == PREFILL_ONLY else design.policy.preset
        return [_with_switches(design, preset=preset, second_path=True)]
    return _with_connector(design, layouts, DUALPATH)


def _retain_kv(design: Scenario, layouts: LayoutChooser) -> list[Scenario]:
    if design.cluster.decode and design.policy.keep_in != "none":
        raise DoesNotApply("Decode nodes retain KV already.")
    # Real engines retain KV only in the connector's buffer.
    return [_with_switches(each, keep_in="dram") for each in _with_connector(design, layouts, "adaptive")]


def _double_storage_nics(design: Scenario, layouts: LayoutChooser) -> list[Scenario]:
    cluster = design.cluster
    if not cluster.store:
        raise DoesNotApply("The fleet has no store to read from.")
    doubled = design
    for role, pool in cluster.pools.items():
        reads = role != "decode" or design.policy.second_path
        if reads and 2 * pool.hardware.storage_nics <= MOST_STORAGE_NICS:
            doubled = with_hardware(doubled, [role], storage_nics=2 * pool.hardware.storage_nics)
    if doubled == design:
        raise DoesNotApply("The nodes have as many storage NICs as they usually have room for.")
    return [doubled]


def _move_to(hardware: Hardware) -> Change:
    name = hardware.preset or "other-hardware"
    return Change(name, f"Move to {hardware.preset or 'the other hardware'}", partial(_on_hardware, hardware))


def _on_hardware(hardware: Hardware, design: Scenario, layouts: LayoutChooser) -> list[Scenario]:
    """The new nodes get today's cache, buffer and storage NICs, unless their description gives their own."""
    cluster = design.cluster
    pools: dict[str, object] = {}
    for role, pool in cluster.pools.items():
        keys = ("dram_cache_gb", "buffer_gb", "storage_nics", "storage_nic_gbps")
        unset = [key for key in keys if getattr(hardware, key) == Hardware.model_fields[key].default]
        node = hardware.model_copy(update={key: getattr(pool.hardware, key) for key in unset})
        layout = cluster.layout(role)
        pools[role] = pool_of(cluster, node, layout, fewest_nodes(node, layout))
    moved = with_cluster(design, precision=precision_on(cluster, hardware), **pools)
    tiles_nodes = all(
        hardware.gpus % pool.tp == 0 or pool.tp % hardware.gpus == 0 for pool in cluster.pools.values()
    )
    return _in_good_layouts(moved, layouts) if tiles_nodes else layouts.best(moved)


def _in_good_layouts(design: Scenario, layouts: LayoutChooser) -> list[Scenario]:
    """Return the design in the formulas' layouts, and then in its own, in case the formulas are wrong."""
    return _distinct([*layouts.best(design), design])


def _distinct(designs: list[Scenario]) -> list[Scenario]:
    return [design for position, design in enumerate(designs) if design not in designs[:position]]


def _with_connector(design: Scenario, layouts: LayoutChooser, preset: str) -> list[Scenario]:
    buffered = _with_store(_under(_disaggregated(design), preset))
    for role in DISAGGREGATED_ROLES:
        buffer_gb = max(LARGE_BUFFER_GB, buffered.cluster.pool(role).hardware.buffer_gb)
        buffered = with_hardware(buffered, [role], buffer_gb=buffer_gb)
    if not design.cluster.colocated and layouts.holds_requests(buffered):
        return [buffered]
    return _in_good_layouts(buffered, layouts)[:1]


def reads_layerwise(design: Scenario) -> bool:
    cluster = design.cluster
    return bool(cluster.prefill and cluster.store and design.policy.loading == "layerwise")


def _routed_by_prefix(design: Scenario) -> Scenario:
    switches: dict[str, object] = {}
    if not follows_prefixes(design.policy):
        switches = {key: Policy.model_fields[key].default for key in SCORE_WEIGHTS} | {
            "placement": "affinity"
        }
    if design.cluster.prefill and not design.policy.local_cache:
        switches["local_cache"] = True
        if design.policy.uses_buffers:  # The connector runs beside vLLM's cache in HBM, but not that in DRAM.
            design = with_hardware(design, ["prefill"], dram_cache_gb=0)
    return _with_switches(design, **switches)


def _disaggregated(design: Scenario) -> Scenario:
    cluster = design.cluster
    prefill = cluster.prefill or cluster.colocated
    return with_cluster(design, prefill=prefill, decode=cluster.decode or cluster.colocated, colocated=None)


def _with_store(design: Scenario) -> Scenario:
    """The new store has no limits yet. It is given a size and a bandwidth once the fleet has been sized."""
    return design if design.cluster.store else with_cluster(design, storage=Storage())


def _under(design: Scenario, preset: str) -> Scenario:
    kept = {key: getattr(design.policy, key) for key in KEPT_SWITCHES}
    return _with_switches(design.model_copy(update={"policy": design.policy.with_preset(preset)}), **kept)


def _with_switches(design: Scenario, **switches: object) -> Scenario:
    return design.model_copy(update={"policy": design.policy.model_copy(update=switches)})
