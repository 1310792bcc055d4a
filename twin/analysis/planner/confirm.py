"""One layout's capacity, by simulation."""

from collections.abc import Callable
from dataclasses import asdict
from typing import NamedTuple

from twin.analysis.capacity import find_capacity
from twin.analysis.planner.answer import Choice, Placed
from twin.analysis.run_size import STEADY_TURNS, scale_down
from twin.cost.throughput import estimate_capacity
from twin.schema import brief
from twin.simulator.results.bottleneck import RESOURCES
from twin.specs.roles import ROLES
from twin.specs.scenario import Scenario
from twin.specs.traffic import MeanRequest

PROBES = 5
QUICK_REQUESTS = 25_000


class Confirmed(NamedTuple):
    requests_per_s: float
    limit: str | None
    """One of the closed form's parts, if the run shows which."""
    choice: Choice | None
    warnings: list[str]


def confirm(
    scenario: Scenario,
    demand: MeanRequest,
    gpus: int,
    cost_per_hour: float | None = None,
    headroom: float = 0,
    progress: Callable[[float], None] = lambda share: None,
) -> Confirmed:
    guess, cluster, slo = estimate_capacity(scenario, demand), scenario.cluster, scenario.slo
    small, parts = scale_down(scenario, STEADY_TURNS * guess.requests_per_s * guess.cycle_s / QUICK_REQUESTS)
    capacity, played, result = find_capacity(small, progress, PROBES)
    if not capacity.best:
        capacity, played, result = find_capacity(small, progress)
    warnings = [each for each in result.warnings if not each.startswith("Near saturation")]
    if not (best := capacity.best) or not best.output_tokens_per_s:
        return Confirmed(0, None, None, warnings)
    resource = result.bottleneck_resource or ""
    steps_limit = (best.tpot_s or 0) / slo.tpot_s > (best.ttft_s or 0) / slo.ttft_s
    limit = (
        "storage"
        if "stor" in resource
        else resource.partition("_")[0] or ("decode" if steps_limit else "prefill")
    )
    tokens_per_s = parts * best.output_tokens_per_s * (1 - headroom)
    hours_per_million = 1e6 / 3600 / tokens_per_s
    workload = played.workload.model_copy(update={"agents": parts * played.workload.agents})
    choice = Choice(
        hardware=cluster.decode.hardware.preset or "custom",
        gpus=gpus,
        sides={
            role: Placed(nodes=cluster.pool(role).nodes, **asdict(cluster.layout(role))) for role in ROLES
        },
        precision=cluster.precision or cluster.model.precision,
        draft_tokens=cluster.mtp.draft_tokens,
        storage_nics=cluster.decode.hardware.storage_nics,
        policy=scenario.policy.preset,
        requests_per_s=parts * best.requests_per_s * (1 - headroom),
        output_tokens_per_s=tokens_per_s,
        ttft_s=best.ttft_s,
        tpot_s=best.tpot_s,
        gpu_hours_per_million_tokens=gpus * hours_per_million,
        cost_per_hour=cost_per_hour,
        cost_per_million_tokens=cost_per_hour and cost_per_hour * hours_per_million,
        bottleneck=RESOURCES.get(
            resource, "decode's steps, against the SLO" if steps_limit else "TTFT, against the SLO"
        ),
        scenario=brief(scenario.model_copy(update={"workload": workload})),
    )
    return Confirmed(parts * best.requests_per_s, limit, choice, warnings)
