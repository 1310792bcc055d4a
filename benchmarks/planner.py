"""This benchmark times the planner, and compares its answer with the best of its rivals, simulated."""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

import twin
from benchmarks.common import TargetResult, finish, markdown_table
from twin.analysis.planner.candidates import Candidates
from twin.analysis.planner.evaluation import search_capacity
from twin.analysis.planner.recommendation import Recommendation
from twin.analysis.planner.search import plan
from twin.analysis.sizing.demand import Demand
from twin.analysis.sizing.design import LARGE_BUFFER_GB, PoolLayout, pool_layouts, with_nodes
from twin.analysis.sizing.formulas import TurnSample, design_rate
from twin.analysis.sizing.trial import run_trial
from twin.specs.prices import HardwareOffer
from twin.specs.roles import Role
from twin.specs.scenario import Scenario
from twin.specs.sizing import MAX_GPUS, PlannerInput
from twin.workloads.paced.sessions import remembering_sessions

RACK_GPUS = 72
RACK_NODES = 18
PUBLISHED_DECODE_NODES = (4, 8, 12, 16)
"""The published decode layout is EP16, which takes four nodes for each instance."""

BATCHES = 8
LEAST_GAIN = 1.02
LEAST_RATED_SHARE = 0.5
"""The formulas mostly overstate rates, so a rival must be rated at this share of the planner's choice."""
MIN_SHARE_OF_BEST = 0.95
MIN_CANDIDATES = 10_000
MAX_RATING_S = 2
MAX_PLANNING_S = 60
MAX_PROGRESS_ERROR = 0.2

CHAT_SETTINGS = (
    "workload.preset=null",
    "workload.observed={prompt_tokens: [[3000, 9000, 1]], output_tokens: [[200, 800, 1]], hit_rate: 0}",
    "slo={ttft_s: 1, tpot_s: 0.02}",
)


class SmallCase(NamedTuple):
    """The budget is small enough that every serious rival can be simulated."""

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


class Served(NamedTuple):
    pools: list[str]
    requests_per_s: float
    bottleneck: str


def candidates_of(scenario: Scenario, gpus: int) -> Candidates:
    goal = PlannerInput(scenario=scenario, gpus=gpus)
    offer = HardwareOffer(hardware=scenario.cluster.pool("decode").hardware)
    return Candidates(goal, offer, TurnSample(Demand(scenario)), gpus)


@remembering_sessions()
def served_by(design: Scenario) -> Served:
    """Search one design for its highest rate, as the planner does."""
    demand = Demand(design)
    buffers_gb = [LARGE_BUFFER_GB]
    search = search_capacity(
        design, demand, design_rate(design, TurnSample(demand)), buffers_gb, lambda _: None
    )
    pools = _pool_phrases(pool_layouts(design.cluster))
    return Served(pools, search.requests_per_s, search.limiting_trial.limit.description)


def fastest_planned(scenario: Scenario, gpus: int) -> Recommendation:
    return plan(PlannerInput(scenario=scenario, gpus=gpus, headroom=0))


def fastest_published(scenario: Scenario) -> Served:
    """Return the scenario's own layouts, at the split of the rack that serves most."""
    splits = [
        with_nodes(scenario, {"prefill": RACK_NODES - decode_nodes, "decode": decode_nodes})
        for decode_nodes in PUBLISHED_DECODE_NODES
    ]
    return max(map(served_by, splits), key=lambda served: served.requests_per_s)


def _pool_phrases(pools: dict[Role, PoolLayout]) -> list[str]:
    return [f"{role}: {layout}" for role, layout in pools.items()]


def table_row(workload: str, chosen_by: str, served: Served) -> list[str]:
    return [workload, chosen_by, "; ".join(served.pools), f"{served.requests_per_s:.0f}", served.bottleneck]


def compare_with_published(workloads: dict[str, Scenario]) -> dict[str, float]:
    """Print the planner's deployments beside the published ones, and return how long each plan took."""
    planning_s = {}
    rows = []
    for name, scenario in workloads.items():
        started = time.perf_counter()
        planned = fastest_planned(scenario, RACK_GPUS)
        planning_s[name] = time.perf_counter() - started
        for row in planned.by_pools:
            served = Served(_pool_phrases(row.sides), row.requests_per_s, row.bottleneck)
            rows.append(table_row(name, "the planner", served))
        rows.append(table_row(name, "as published", fastest_published(scenario)))
    headings = ["workload", "layout", "pools", "requests a second", "bottleneck"]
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


def largest_plan(scenario: Scenario) -> TargetResult:
    """Time a plan of the largest budget, and compare its progress with the share of that time gone by."""
    reports: list[tuple[float, float]] = []
    started = time.process_time()
    plan(
        PlannerInput(scenario=scenario, gpus=MAX_GPUS),
        lambda share: reports.append((time.process_time() - started, share)),
    )
    total_s = time.process_time() - started
    error = max(abs(share - elapsed_s / total_s) for elapsed_s, share in reports)
    return TargetResult(
        name=f"a {MAX_GPUS:,}-GPU answer, and how far its progress strays from the time gone by",
        figure=f"{total_s:.0f} CPU-seconds, and {error:.0%} of the bar",
        goal=f"{MAX_PROGRESS_ERROR:.0%} of the bar",
        met=error <= MAX_PROGRESS_ERROR,
    )


@remembering_sessions()
def highest_rate_above(requests_per_s: float, designs: list[Scenario]) -> float:
    """Return the highest rate of any design. One that cannot beat the given rate needs only one run."""
    for design in designs:
        demand = Demand(design)
        if run_trial(design, demand, LEAST_GAIN * requests_per_s, lambda _: None).meets_slo:
            requests_per_s = max(LEAST_GAIN * requests_per_s, served_by(design).requests_per_s)
    return requests_per_s


def share_of_best(case: SmallCase) -> TargetResult:
    """Compare the rate of the planner's choice with the highest rate of any candidate."""
    scenario = twin.load_scenario(case.preset, settings=case.settings)
    planned = fastest_planned(scenario, case.gpus).best
    candidates = candidates_of(scenario, case.gpus)
    planned_rate = planned.requests_per_s if planned else 0
    rivals = np.flatnonzero(candidates.requests_per_s >= LEAST_RATED_SHARE * planned_rate)
    designs = [candidates.design(int(index)) for index in rivals]
    print(f"{case.name}: simulating {len(designs)} candidates.", flush=True)
    with ProcessPoolExecutor() as executor:
        batches = [designs[start::BATCHES] for start in range(BATCHES)]
        best_rate = max(executor.map(partial(highest_rate_above, planned_rate), batches))
    share = planned_rate / best_rate
    return TargetResult(
        name=f"{case.name}: against the best of {len(designs)}, out of {len(candidates)}",
        figure=f"{share:.1%}",
        goal=f"{MIN_SHARE_OF_BEST:.0%}",
        met=share >= MIN_SHARE_OF_BEST,
    )


def main() -> None:
    agents = twin.load_scenario("gb200-qwen3-235b")
    chat = twin.load_scenario("gb200-qwen3-235b", settings=CHAT_SETTINGS)
    rating = rating_speed(agents)
    planning_s = compare_with_published({"`agent-64k`": agents, "chat": chat})
    finish([rating, planning_speed(planning_s), largest_plan(agents), *map(share_of_best, SMALL_CASES)])


if __name__ == "__main__":
    main()
