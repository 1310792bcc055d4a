"""This benchmark times the planner, and compares its answer with the best of all candidates, simulated."""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import twin
from benchmarks.common import TargetResult, finish, markdown_table
from twin.analysis.planner.candidates import Candidates
from twin.analysis.planner.evaluation import evaluate
from twin.analysis.planner.recommendation import Deployment
from twin.analysis.planner.search import plan
from twin.specs.prices import HardwareOffer
from twin.specs.scenario import Scenario
from twin.specs.sizing import PlannerInput
from twin.workloads.load import mean_request

RACK_GPUS = 72
RACK_NODES = 18
PUBLISHED_DECODE_NODES = (4, 8, 12, 16)
"""The published decode layout is EP16, which takes four nodes for each instance."""

MIN_SHARE_OF_BEST = 0.95
MIN_CANDIDATES = 10_000
MAX_RATING_S = 2
MAX_PLANNING_S = 60

CHAT_SETTINGS = (
    "workload.preset=null",
    "workload.observed={prompt_tokens: [[3000, 9000, 1]], output_tokens: [[200, 800, 1]], hit_rate: 0}",
    "slo={ttft_s: 1, tpot_s: 0.02}",
)


class SmallCase(NamedTuple):
    """The budget is small enough that every candidate can be simulated."""

    name: str
    preset: str
    gpus: int
    settings: tuple[str, ...] = ()


SMALL_CASES = [
    SmallCase("Qwen2.5-32B, 32 H200s", "paper-qwen32b", 32),
    SmallCase("DS 27B, 24 H800s, 5 s tools", "paper-27b", 24, ("workload.tool_s=5",)),
    SmallCase(
        "Qwen3-235B, 12 GB200s, chat", "gb200-qwen3-235b", 12, (*CHAT_SETTINGS, "cluster.mtp.draft_tokens=0")
    ),
]


def candidates_of(scenario: Scenario, gpus: int) -> Candidates:
    goal = PlannerInput(scenario=scenario, gpus=gpus)
    offer = HardwareOffer(hardware=scenario.cluster.pool("decode").hardware)
    return Candidates(goal, offer, mean_request(scenario), scenario.workload.longest_tokens or 0, gpus)


def fastest_planned(scenario: Scenario, gpus: int) -> Deployment | None:
    return plan(PlannerInput(scenario=scenario, gpus=gpus, headroom=0)).best


def fastest_published(scenario: Scenario) -> Deployment:
    """Return the scenario's own layouts, at the split of the rack that serves most."""
    cluster = scenario.cluster
    demand = mean_request(scenario)
    deployments = []
    for decode_nodes in PUBLISHED_DECODE_NODES:
        pools = {
            "prefill": cluster.pool("prefill").model_copy(update={"nodes": RACK_NODES - decode_nodes}),
            "decode": cluster.pool("decode").model_copy(update={"nodes": decode_nodes}),
        }
        split = scenario.model_copy(update={"cluster": cluster.model_copy(update=pools)})
        deployment = evaluate(split, demand, RACK_GPUS).deployment
        if deployment:
            deployments.append(deployment)
    return max(deployments, key=lambda deployment: deployment.requests_per_s)


def table_row(workload: str, chosen_by: str, deployment: Deployment) -> list[str]:
    pools = [str(layout) for layout in deployment.sides.values()]
    return [workload, chosen_by, *pools, f"{deployment.requests_per_s:.0f}", deployment.bottleneck]


def compare_with_published(workloads: dict[str, Scenario]) -> dict[str, float]:
    """Print the planner's deployments beside the published ones, and return how long each plan took."""
    planning_s = {}
    rows = []
    for name, scenario in workloads.items():
        started = time.perf_counter()
        planned = fastest_planned(scenario, RACK_GPUS)
        planning_s[name] = time.perf_counter() - started
        if planned:
            rows.append(table_row(name, "the planner", planned))
        rows.append(table_row(name, "as published", fastest_published(scenario)))
    headings = ["workload", "layout", "prefill pool", "decode pool", "requests a second", "bottleneck"]
    print(markdown_table(headings, rows), end="\n\n")
    return planning_s


def rating_speed(scenario: Scenario) -> TargetResult:
    started = time.perf_counter()
    count = len(candidates_of(scenario, RACK_GPUS))
    elapsed_s = time.perf_counter() - started
    return TargetResult(
        name=f"rating {count:,} candidates",
        figure=f"{elapsed_s:.2f} s",
        goal=f"{MIN_CANDIDATES:,} in {MAX_RATING_S} s",
        met=count >= MIN_CANDIDATES and elapsed_s < MAX_RATING_S,
    )


def planning_speed(planning_s: dict[str, float]) -> TargetResult:
    return TargetResult(
        name=f"a {RACK_GPUS}-GPU answer",
        figure=", ".join(f"{elapsed_s:.0f} s for {name}" for name, elapsed_s in planning_s.items()),
        goal=f"{MAX_PLANNING_S} s",
        met=max(planning_s.values()) < MAX_PLANNING_S,
    )


def share_of_best(case: SmallCase) -> TargetResult:
    """Compare the rate of the planner's choice with the highest rate of any candidate."""
    scenario = twin.load_scenario(case.preset, settings=case.settings)
    planned = fastest_planned(scenario, case.gpus)
    candidates = candidates_of(scenario, case.gpus)
    scenarios = [candidates.scenario(index) for index in range(len(candidates))]
    with ProcessPoolExecutor() as executor:
        evaluations = executor.map(
            partial(evaluate, demand=mean_request(scenario), gpus=case.gpus), scenarios
        )
        best_rate = max(evaluation.requests_per_s for evaluation in evaluations)
    share = planned.requests_per_s / best_rate if planned else 0
    return TargetResult(
        name=f"{case.name}: against the best of all {len(candidates)}",
        figure=f"{share:.1%}",
        goal=f"{MIN_SHARE_OF_BEST:.0%}",
        met=share >= MIN_SHARE_OF_BEST,
    )


def main() -> None:
    agents = twin.load_scenario("gb200-qwen3-235b")
    chat = twin.load_scenario("gb200-qwen3-235b", settings=CHAT_SETTINGS)
    rating = rating_speed(agents)
    planning_s = compare_with_published({"`agent-64k`": agents, "chat": chat})
    finish([rating, planning_speed(planning_s), *map(share_of_best, SMALL_CASES)])


if __name__ == "__main__":
    main()
