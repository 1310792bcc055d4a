"""Compare the twin with the DualPath paper's online results, and with its results at 1,152 GPUs."""

from collections import defaultdict
from typing import NamedTuple

from benchmarks.common import TargetResult, markdown_table
from benchmarks.fits.paper import PaperRun, simulate_runs
from twin.simulator.results.result import Result

ARRIVALS_FOR_S = 6000
LARGE_ARRIVALS_FOR_S = 3000
MAX_GRID_STEPS_OFF = 1
MAX_LARGE_JCT_ERROR = 0.1
PAPER_SMALL_JCT_S = 3167
PAPER_LARGE_JCT_S = 3201


class PublishedCapacity(NamedTuple):
    """The paper's highest rate of new agents a second that meets the SLO, on a grid of `step`."""

    scenario: str
    policy: str
    workload: str
    step: float
    rate: float

    @property
    def steps(self) -> int:
        return round(self.rate / self.step)


PUBLISHED_CAPACITIES = [
    PublishedCapacity("paper-660b", "basic", "agent-48k", step=0.05, rate=0.2),
    PublishedCapacity("paper-660b", "dualpath", "agent-48k", step=0.05, rate=0.45),
    PublishedCapacity("paper-660b", "basic", "agent-64k", step=0.05, rate=0.2),
    PublishedCapacity("paper-660b", "dualpath", "agent-64k", step=0.05, rate=0.45),
    PublishedCapacity("paper-27b", "basic", "agent-64k", step=0.1, rate=0.3),
    PublishedCapacity("paper-27b", "dualpath", "agent-64k", step=0.1, rate=0.5),
]


class PublishedLatencies(NamedTuple):
    ttft_s: float
    ttst_s: float
    tpot_s: float


PAPER_SMALL_LATENCIES = PublishedLatencies(ttft_s=1.739, ttst_s=0.228, tpot_s=0.039)
PAPER_LARGE_LATENCIES = PublishedLatencies(ttft_s=1.847, ttst_s=0.194, tpot_s=0.036)


def capacities(targets: list[TargetResult]) -> str:
    rows = []
    steps_off = defaultdict[str, list[int]](list)
    for published in PUBLISHED_CAPACITIES:
        steps = _highest_step_within_slo(published)
        steps_off[f"{published.scenario} on {published.workload}"].append(abs(steps - published.steps))
        case = [published.scenario, published.policy, published.workload]
        rows.append([*case, f"{published.step}", f"{published.rate}", f"{steps * published.step:.2f}"])
    for name, gaps in steps_off.items():
        target = TargetResult(
            name=f"Online capacity, {name}: grid steps from the paper's",
            figure=str(max(gaps)),
            goal=str(MAX_GRID_STEPS_OFF),
            met=max(gaps) <= MAX_GRID_STEPS_OFF,
        )
        targets.append(target)
    headings = ["scenario", "policy", "workload", "grid step", "paper, agents/s", "twin, agents/s"]
    return markdown_table(headings, rows)


def _highest_step_within_slo(published: PublishedCapacity) -> int:
    """Walk along the grid from just below the paper's rate, since every point costs a long run."""

    def meets_slo(steps: int) -> bool:
        run = _online_run(published.scenario, published.policy, published.workload, steps * published.step)
        [result] = simulate_runs([run])
        return result.steady is not None and result.steady.within_slo

    steps = published.steps - 1
    while steps and not meets_slo(steps):
        steps -= 1
    while meets_slo(steps + 1):
        steps += 1
    return steps


def _online_run(
    scenario: str, policy: str, workload: str, rate: float, *settings: str, span_s: float = ARRIVALS_FOR_S
) -> PaperRun:
    """Return a run in which `rate` new agents a second arrive for `span_s` seconds."""
    return PaperRun(
        scenario, policy, workload, round(rate * span_s), (f"workload.rate={rate:.2f}", *settings)
    )


def at_scale(targets: list[TargetResult]) -> str:
    case = ("paper-660b", "dualpath", "agent-48k")
    # The long runs go first, so that they start together.
    large, large_online, small, small_online = simulate_runs(
        [
            PaperRun(*case, agents=49152, settings=_nodes(prefill=48, decode=96)),
            _online_run(*case, 8.8, *_nodes(prefill=44, decode=88), span_s=LARGE_ARRIVALS_FOR_S),
            PaperRun(*case, agents=2048),
            _online_run(*case, 0.4),
        ]
    )
    assert large.jct_s
    error = large.jct_s / PAPER_LARGE_JCT_S - 1
    target = TargetResult(
        name="JCT error at 1,152 GPUs",
        figure=f"{error:+.1%}",
        goal=f"{MAX_LARGE_JCT_ERROR:.0%}",
        met=abs(error) <= MAX_LARGE_JCT_ERROR,
    )
    targets.append(target)
    rows = [
        _row("offline 2P4D, JCT", PAPER_SMALL_JCT_S, small.jct_s),
        _row("offline 48P96D, JCT", PAPER_LARGE_JCT_S, large.jct_s),
        *_latency_rows("online 2P4D", PAPER_SMALL_LATENCIES, small_online),
        *_latency_rows("online 44P88D", PAPER_LARGE_LATENCIES, large_online),
    ]
    return markdown_table(["DS 660B on `agent-48k`", "paper, s", "twin, s", "error"], rows)


def _nodes(prefill: int, decode: int) -> tuple[str, str]:
    return f"cluster.prefill.nodes={prefill}", f"cluster.decode.nodes={decode}"


def _latency_rows(name: str, paper: PublishedLatencies, result: Result) -> list[list[str]]:
    assert result.steady
    return [
        _row(f"{name}, TTFT", paper.ttft_s, result.steady.ttft_s.mean),
        _row(f"{name}, TTST", paper.ttst_s, result.steady.ttst_s.mean),
        _row(f"{name}, TPOT", paper.tpot_s, result.steady.tpot_s.mean),
    ]


def _row(name: str, paper_s: float, twin_s: float | None) -> list[str]:
    assert twin_s is not None
    return [name, f"{paper_s:,.4g}", f"{twin_s:,.4g}", f"{twin_s / paper_s - 1:+z.0%}"]
