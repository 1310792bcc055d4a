"""Compare the twin with the DualPath paper's offline results."""

from collections import defaultdict
from dataclasses import replace
from statistics import fmean
from typing import NamedTuple

from benchmarks.checks.plots import ScatterPoint, scatter
from benchmarks.common import TargetResult, markdown_table
from benchmarks.fits.paper import (
    ABLATION,
    ABLATION_BASELINE,
    PaperRun,
    is_fitted,
    measured_jcts,
    simulated_jcts,
)
from twin import gb_per_pflop, load_model
from twin.models.attention.base import BF16_BYTES, FP8_BYTES

MAX_MEAN_JCT_ERROR = 0.1
MAX_WORST_JCT_ERROR = 0.3
WORST_ROWS = 6

ABLATION_AGENTS = (1024, 2048)
MAX_ABLATION_GAP = 0.08

MAX_EQUIVALENCE_GAP = 0.15
MAX_KV_PER_COMPUTE_ERROR = 0.15
APPEND_TOKENS = 429
CONTEXT_TOKENS = (16384, 65536)


class PaperDeployment(NamedTuple):
    policy: str
    prefill_nodes: int
    decode_nodes: int

    def run(self) -> PaperRun:
        nodes = (f"cluster.prefill.nodes={self.prefill_nodes}", f"cluster.decode.nodes={self.decode_nodes}")
        return PaperRun("paper-27b", self.policy, "agent-64k", 1024, nodes)

    def __str__(self) -> str:
        return f"`{self.policy}` {self.prefill_nodes}P{self.decode_nodes}D"


EQUIVALENT_DEPLOYMENTS = [
    (PaperDeployment("basic", 1, 1), PaperDeployment("basic", 1, 2)),
    (PaperDeployment("dualpath", 1, 1), PaperDeployment("basic", 2, 1)),
    (PaperDeployment("dualpath", 2, 1), PaperDeployment("dualpath", 1, 2)),
]


class PublishedKvPerCompute(NamedTuple):
    model: str
    element_bytes: int
    gb_per_pflop: tuple[float, float]
    """The paper's figure at each of `CONTEXT_TOKENS`."""
    has_target: bool = True


PUBLISHED_KV_PER_COMPUTE = [
    PublishedKvPerCompute("qwen2.5-32b", BF16_BYTES, (117, 267)),
    PublishedKvPerCompute("gpt-oss-120b", FP8_BYTES, (47, 95)),
    PublishedKvPerCompute("qwen3-235b-a22b", FP8_BYTES, (39, 60)),
    PublishedKvPerCompute("deepseek-v3.2", FP8_BYTES, (13, 36)),
    # This figure depends on which form of latent attention is counted.
    PublishedKvPerCompute("deepseek-v3", FP8_BYTES, (4.8, 5.8), has_target=False),
]


def completion_times(targets: list[TargetResult]) -> str:
    measured = measured_jcts()
    simulated = simulated_jcts(list(measured))
    errors = {run: simulated[run] / measured[run] - 1 for run in measured}
    targets += jct_targets(errors)

    points = defaultdict[str, list[ScatterPoint]](list)
    for run in measured:
        points[run.scenario].append(ScatterPoint(measured[run], simulated[run]))
    worst = sorted(errors, key=lambda run: abs(errors[run]), reverse=True)[:WORST_ROWS]
    rows = [
        [
            run.scenario,
            run.policy,
            run.workload,
            f"{run.agents:,}",
            f"{measured[run]:,.0f}",
            f"{simulated[run]:,.0f}",
            f"{errors[run]:+.0%}",
        ]
        for run in worst
    ]
    table = markdown_table(["scenario", "policy", "workload", "agents", "paper, s", "twin, s", "error"], rows)
    return f"{scatter('jct', 'JCT, s', points)}\n\nThese runs have the largest errors:\n\n{table}"


def jct_targets(errors: dict[PaperRun, float]) -> list[TargetResult]:
    """Judge the JCT errors of several sets of runs. Each name says how many of its runs are fitted."""
    sets = {
        "all runs": list(errors),
        "runs left out of the fit": [run for run in errors if not is_fitted(run)],
        "64K data set": [run for run in errors if run.workload == "agent-64k"],
        "32K data set": [run for run in errors if run.workload == "agent-32k"],
    }
    targets = []
    for name, runs in sets.items():
        fitted = [run for run in runs if is_fitted(run)]
        mean = fmean(abs(errors[run]) for run in runs)
        worst = max(abs(errors[run]) for run in runs)
        target = TargetResult(
            name=f"Offline JCT error, {name} ({len(runs)} runs, {len(fitted) or 'none'} fitted)",
            figure=f"mean {mean:.1%}, worst {worst:.1%}",
            goal=f"mean {MAX_MEAN_JCT_ERROR:.0%}, worst {MAX_WORST_JCT_ERROR:.0%}",
            met=mean <= MAX_MEAN_JCT_ERROR and worst <= MAX_WORST_JCT_ERROR,
        )
        targets.append(target)
    return targets


def ablation(targets: list[TargetResult]) -> str:
    baselines = [replace(ABLATION_BASELINE, agents=agents) for agents in ABLATION_AGENTS]
    changed = [replace(baseline, settings=step.settings) for step in ABLATION for baseline in baselines]
    jcts = simulated_jcts(baselines + changed)

    rows = []
    gaps = []
    for step in ABLATION:
        saved = fmean(1 - jcts[replace(run, settings=step.settings)] / jcts[run] for run in baselines)
        gaps.append(abs(saved - step.jct_saved))
        rows.append([step.name, "yes" if step.fitted else "no", f"{step.jct_saved:.1%}", f"{saved:.1%}"])
    target = TargetResult(
        name="Ablation, largest gap in the JCT saved (partly fitted)",
        figure=f"{100 * max(gaps):.1f} points",
        goal=f"{100 * MAX_ABLATION_GAP:.0f} points",
        met=max(gaps) <= MAX_ABLATION_GAP,
    )
    targets.append(target)
    return markdown_table(["share of `basic`'s JCT saved", "fitted", "paper", "twin"], rows)


def equivalences(targets: list[TargetResult]) -> str:
    jcts = simulated_jcts([deployment.run() for pair in EQUIVALENT_DEPLOYMENTS for deployment in pair])
    rows = []
    gaps = []
    for first, second in EQUIVALENT_DEPLOYMENTS:
        first_s = jcts[first.run()]
        second_s = jcts[second.run()]
        gap = max(first_s, second_s) / min(first_s, second_s) - 1
        gaps.append(gap)
        rows.append([f"{first}: {first_s:,.0f} s", f"{second}: {second_s:,.0f} s", f"{gap:.0%}"])
    target = TargetResult(
        name="P/D equivalences, largest gap in JCT",
        figure=f"{max(gaps):.0%}",
        goal=f"similar, taken as {MAX_EQUIVALENCE_GAP:.0%}",
        met=max(gaps) <= MAX_EQUIVALENCE_GAP,
    )
    targets.append(target)
    return markdown_table(["one deployment's JCT", "its equivalent's JCT", "gap"], rows)


def kv_per_compute(targets: list[TargetResult]) -> str:
    rows = []
    errors = []
    for published in PUBLISHED_KV_PER_COMPUTE:
        model = load_model(published.model)
        token_bytes = model.kv_bytes_per_token("bf16") * published.element_bytes / BF16_BYTES
        figures = [gb_per_pflop(model, context, APPEND_TOKENS, token_bytes) for context in CONTEXT_TOKENS]
        paper_range = " to ".join(f"{figure:g}" for figure in published.gb_per_pflop)
        twin_range = " to ".join(f"{figure:.3g}" for figure in figures)
        rows.append([published.model, paper_range, twin_range])
        if published.has_target:
            errors += [
                abs(ours / paper - 1) for ours, paper in zip(figures, published.gb_per_pflop, strict=True)
            ]
    target = TargetResult(
        name="KV loaded for each PFLOP of prefill, largest error apart from DeepSeek-V3's",
        figure=f"{max(errors):.1%}",
        goal=f"{MAX_KV_PER_COMPUTE_ERROR:.0%}",
        met=max(errors) <= MAX_KV_PER_COMPUTE_ERROR,
    )
    targets.append(target)
    return markdown_table(["model", "paper, GB/PFLOP", "twin, GB/PFLOP"], rows)
