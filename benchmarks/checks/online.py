"""The DualPath paper's online and 1,152-GPU results."""

from benchmarks.common import Target, markdown_table
from benchmarks.fits.paper import Run, play

ARRIVALS_FOR_S = 6000
CAPACITIES = [
    ("paper-660b", "basic", "agent-48k", 0.05, 0.2),
    ("paper-660b", "dualpath", "agent-48k", 0.05, 0.45),
    ("paper-660b", "basic", "agent-64k", 0.05, 0.2),
    ("paper-660b", "dualpath", "agent-64k", 0.05, 0.45),
    ("paper-27b", "basic", "agent-64k", 0.1, 0.3),
    ("paper-27b", "dualpath", "agent-64k", 0.1, 0.5),
]
"""Scenario, policy, workload, the grid's step, and the paper's highest rate within the SLO."""


def _online(
    scenario: str, policy: str, preset: str, rate: float, *settings: str, span_s: float = ARRIVALS_FOR_S
) -> Run:
    return Run(scenario, policy, preset, round(rate * span_s), (f"workload.rate={rate:.2f}", *settings))


def capacities(targets: list[Target]) -> str:
    rows, gaps = [], dict[tuple[str, str], int]()
    for scenario, policy, preset, step, paper in CAPACITIES:
        steps = round(paper / step) - 1
        while steps and not _holds(_online(scenario, policy, preset, steps * step)):
            steps -= 1
        while _holds(_online(scenario, policy, preset, (steps + 1) * step)):
            steps += 1
        rows.append([scenario, policy, preset, f"{step}", f"{paper}", f"{steps * step:.2f}"])
        gaps[scenario, preset] = max(gaps.get((scenario, preset), 0), abs(steps - round(paper / step)))
    for (scenario, preset), gap in gaps.items():
        targets.append(
            Target(f"Online capacity, {scenario} on {preset}", f"grid steps off: {gap}", "1", gap <= 1)
        )
    return markdown_table(["scenario", "policy", "workload", "step", "paper", "twin"], rows)


def _holds(run: Run) -> bool:
    steady = play([run])[0].steady
    return steady is not None and steady.within_slo


def at_scale(targets: list[Target]) -> str:
    def nodes(prefill: int) -> tuple[str, str]:
        return f"cluster.prefill.nodes={prefill}", f"cluster.decode.nodes={2 * prefill}"

    large, large_online, small, small_online = play(
        [
            Run("paper-660b", "dualpath", "agent-48k", 49152, nodes(48)),
            _online("paper-660b", "dualpath", "agent-48k", 8.8, *nodes(44), span_s=3000),
            Run("paper-660b", "dualpath", "agent-48k", 2048),
            _online("paper-660b", "dualpath", "agent-48k", 0.4),
        ]
    )
    figures = [("offline 2P4D, JCT", 3167, small.jct_s), ("offline 48P96D, JCT", 3201.0, large.jct_s)]
    for name, result, paper in (
        ("2P4D", small_online, (1.739, 0.228, 0.039)),
        ("44P88D", large_online, (1.847, 0.194, 0.036)),
    ):
        assert result.steady
        ours = result.steady.ttft_s.mean, result.steady.ttst_s.mean, result.steady.tpot_s.mean
        figures += [
            (f"online {name}, {what}", a, b)
            for what, a, b in zip(("TTFT", "TTST", "TPOT"), paper, ours, strict=True)
        ]
    error = (large.jct_s or 0) / 3201 - 1
    targets.append(Target("JCT error at 1,152 GPUs", f"{error:+.1%}", "10%", abs(error) <= 0.1))
    rows = [
        [name, f"{paper:,.4g}", f"{ours:,.4g}", f"{(ours or 0) / paper - 1:+.0%}"]
        for name, paper, ours in figures
    ]
    return markdown_table(["DS 660B on `agent-48k`", "paper, s", "twin, s", "error"], rows)
