"""How requests reach the engines: through Twinpath's gateway, or through the engine's own router."""

from collections.abc import Iterator, Sequence

from twin.deploy import needs
from twin.deploy.obstacles import Engine
from twin.deploy.processes import Process, processes_of
from twin.deploy.shell import Command, Option
from twin.specs.policy import PlacementName
from twin.specs.roles import DISAGGREGATED_ROLES, Role
from twin.specs.scenario import Scenario

ROUTER_PORT = 8080
METRICS_PORT = 29000
"""A cluster with all three pools has a second router, on the ports after these."""
ROUTER_PACKAGES: dict[Engine, str] = {"vllm": "vllm-router", "sglang": "sglang-router"}
_ROUTER_PROGRAMS: dict[Engine, Option] = {
    "vllm": ("vllm-router",),
    "sglang": ("python3", "-m", "sglang_router.launch_router"),
}
NEAREST_ROUTER_POLICY: dict[PlacementName, str] = {
    "affinity": "cache_aware",
    "scored": "cache_aware",
    "balanced": "power_of_two",
    "round-robin": "round_robin",
    "random": "random",
}
"""Both routers have these policies."""
STORE_IMBALANCE_REQUESTS = 2
"""With a store, `cache_aware` gives up affinity once two engines' loads differ by this many requests.

At its default of 64, a few long prompts hold up an engine's sessions, which the simulated router would move.
"""


def gateway_command(name: str) -> Command:
    return Command(("twinpath-agent", "gateway", "--cluster", name), [])


def colocated_router_command(scenario: Scenario, engine: Engine) -> Command:
    """Return the command of the engine's own router, in front of the colocated pool."""
    options = _router_options(scenario, engine, ["colocated"], port_offset=0)
    if _moves_sessions(scenario):
        options.append(("--balance-abs-threshold", STORE_IMBALANCE_REQUESTS))
    options.append(("--worker-urls",))
    options += [(head.url,) for head in _heads(scenario, "colocated")]
    return Command(_ROUTER_PROGRAMS[engine], options)


def pair_router_command(scenario: Scenario, engine: Engine) -> Command:
    """Return the router of the prefill and decode pools, for a cluster that the gateway refuses."""
    options = _router_options(scenario, engine, DISAGGREGATED_ROLES, port_offset=1)
    prefill_heads = _heads(scenario, "prefill")
    if engine == "vllm":
        options.append(("--vllm-pd-disaggregation",))
        options += [("--prefill", head.url) for head in prefill_heads]
    else:
        options.append(("--pd-disaggregation",))
        options += [("--prefill", head.url, head.bootstrap_port) for head in prefill_heads]
    options += [("--decode", head.url) for head in _heads(scenario, "decode")]
    return Command(_ROUTER_PROGRAMS[engine], options)


def _router_options(
    scenario: Scenario, engine: Engine, roles: Sequence[Role], port_offset: int
) -> list[Option]:
    options: list[Option] = [
        ("--host", "127.0.0.1"),
        ("--port", ROUTER_PORT + port_offset),
        ("--prometheus-host", "127.0.0.1"),
        ("--prometheus-port", METRICS_PORT + port_offset),
        ("--policy", NEAREST_ROUTER_POLICY[scenario.policy.placement]),
    ]
    # Each rank has its own prefix cache, so the router should choose the rank too.
    ranks = [scenario.cluster.layout(role).dp for role in roles]
    if engine == "sglang" and max(ranks) > 1:
        options.append(("--dp-aware",))
    elif engine == "vllm" and min(ranks) == max(ranks) > 1:  # This router takes one size for all pools.
        options.append(("--intra-node-data-parallel-size", ranks[0]))
    return options


def _moves_sessions(scenario: Scenario) -> bool:
    """Return whether the simulated router takes sessions off a busy engine, as the store has their KV."""
    return scenario.policy.placement == "affinity" and scenario.cluster.store is not None


def _heads(scenario: Scenario, role: Role) -> list[Process]:
    return [each for each in processes_of(scenario.cluster) if each.is_head and each.instance.role == role]


def routing_remarks(scenario: Scenario, engine: Engine) -> Iterator[str]:
    """Yield what the user must know to route requests as they were simulated."""
    if scenario.cluster.colocated:
        yield from _placement_remarks(scenario)
    if needs.has_priorities(scenario):
        sign = -1 if engine == "vllm" else 1
        values = ", ".join(f"{sign * each.priority} for {each.name}" for each in scenario.workload.classes)
        first = "lower" if engine == "vllm" else "higher"
        yield (
            f"Clients give their class as `priority` in the request's body, where the {first} goes first: "
            f"{values}. That orders the engines' queues, but not the queue in front of them."
        )


def _placement_remarks(scenario: Scenario) -> Iterator[str]:
    policy = scenario.policy
    nearest = NEAREST_ROUTER_POLICY[policy.placement]
    if _moves_sessions(scenario):
        yield (
            f"**Much of what the store saves may rest on the router.** The simulated one moves a session "
            f"once its engine has {policy.beta_s:g} s more of prompts to compute than another, as llm-d's "
            "`prefix-cache-affinity-filter` does with `maxTTFTPenaltyMs`. This router counts only requests, "
            "so `--balance-abs-threshold` is set low instead. It then moves more sessions, and may read "
            "several times as much from the store. At its default, TTFT can be twice what was simulated."
        )
    elif policy.placement == "scored":
        yield (
            "The simulated placement is that of llm-d's endpoint picker, with the weights "
            f"{policy.prefix_weight:g} for the prefix cache, {policy.queue_weight:g} for the queue and "
            f"{policy.kv_weight:g} for KV utilisation. On Kubernetes, use llm-d. "
            f"The router's `{nearest}` only comes near it."
        )
    elif policy.placement in ("affinity", "balanced"):
        yield f"The router's `{nearest}` is the nearest that it has to the simulated `{policy.placement}`."
