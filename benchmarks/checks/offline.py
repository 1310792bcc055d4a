"""The DualPath paper's offline results."""

from statistics import fmean

from benchmarks.checks.plots import scatter
from benchmarks.common import Target, markdown_table
from benchmarks.fits.paper import ABLATION, Run, offline_rows, play
from twin import gb_per_pflop, load_model

GB_PER_PFLOP = {
    "qwen2.5-32b": (2, 117, 267),
    "gpt-oss-120b": (1, 47, 95),
    "qwen3-235b-a22b": (1, 39, 60),
    "deepseek-v3.2": (1, 13, 36),
    "deepseek-v3": (1, 4.8, 5.8),
}
"""Bytes an element, then the paper's figures at 16K and 64K."""

EQUIVALENT = [
    (("basic", 1, 1), ("basic", 1, 2)),
    (("dualpath", 1, 1), ("basic", 2, 1)),
    (("dualpath", 2, 1), ("dualpath", 1, 2)),
]


def jcts(runs: list[Run]) -> dict[Run, float]:
    return {run: result.jct_s or 0 for run, result in zip(runs, play(runs), strict=True)}


def completion_times(targets: list[Target]) -> str:
    measured = offline_rows()
    simulated = jcts(list(measured))
    errors = {run: simulated[run] / measured[run] - 1 for run in measured}
    for name, presets in (
        ("all 66", ("agent-32k", "agent-64k")),
        ("64K", ("agent-64k",)),
        ("32K, not fitted", ("agent-32k",)),
    ):
        sizes = [abs(error) for run, error in errors.items() if run.preset in presets]
        figure = f"mean {fmean(sizes):.1%}, worst {max(sizes):.1%}"
        targets.append(
            Target(
                f"Offline JCT error, {name}", figure, "10%, 30%", fmean(sizes) <= 0.1 and max(sizes) <= 0.3
            )
        )
    groups: dict[str, list[tuple[float, float]]] = {}
    for run in measured:
        groups.setdefault(run.scenario, []).append((measured[run], simulated[run]))
    worst = [
        [
            run.scenario,
            run.policy,
            run.preset,
            f"{run.agents:,}",
            f"{measured[run]:,.0f}",
            f"{simulated[run]:,.0f}",
            f"{errors[run]:+.0%}",
        ]
        for run in sorted(errors, key=lambda run: -abs(errors[run]))[:6]
    ]
    table = markdown_table(
        ["scenario", "policy", "workload", "agents", "paper, s", "twin, s", "error"], worst
    )
    return f"{scatter('jct', 'JCT, s', groups)}\n\nThe worst rows:\n\n{table}"


def ablation(targets: list[Target]) -> str:
    steps, sizes = [(), *(settings for _, settings, _ in ABLATION)], (1024, 2048)
    runs = {
        (step, agents): Run("paper-660b", "basic", "agent-64k", agents, step)
        for step in steps
        for agents in sizes
    }
    found = jcts(list(runs.values()))
    cuts = [
        fmean(1 - found[runs[step, agents]] / found[runs[(), agents]] for agents in sizes)
        for step in steps[1:]
    ]
    gap = max(abs(cut - paper) for cut, (_, _, paper) in zip(cuts, ABLATION, strict=True))
    targets.append(Target("Ablation, largest gap", f"{100 * gap:.1f} points", "8 points", gap <= 0.08))
    rows = [
        [name, f"{paper:.1%}", f"{cut:.1%}"] for cut, (name, _, paper) in zip(cuts, ABLATION, strict=True)
    ]
    return markdown_table(["cut in JCT from `basic`", "paper", "twin"], rows)


def equivalences(targets: list[Target]) -> str:
    runs = {
        (policy, p, d): Run(
            "paper-27b",
            policy,
            "agent-64k",
            1024,
            (f"cluster.prefill.nodes={p}", f"cluster.decode.nodes={d}"),
        )
        for pair in EQUIVALENT
        for policy, p, d in pair
    }
    found, rows, gaps = jcts(list(runs.values())), [], []
    for pair in EQUIVALENT:
        first, second = (found[runs[side]] for side in pair)
        gaps.append(max(first, second) / min(first, second) - 1)
        rows.append(
            [
                *(f"`{policy}` {p}P{d}D: {found[runs[policy, p, d]]:,.0f} s" for policy, p, d in pair),
                f"{gaps[-1]:.0%}",
            ]
        )
    targets.append(
        Target(
            "P/D equivalences, largest gap", f"{max(gaps):.0%}", "similar, taken as 15%", max(gaps) <= 0.15
        )
    )
    return markdown_table(["one", "the other", "gap"], rows)


def intensities(targets: list[Target]) -> str:
    rows, errors = [], []
    for name, (element_bytes, *paper) in GB_PER_PFLOP.items():
        model = load_model(name)
        token_bytes = model.kv_bytes_per_token("bf16") * element_bytes / 2
        ours = [gb_per_pflop(model, context, 429, token_bytes) for context in (16384, 65536)]
        rows.append([name, f"{paper[0]} to {paper[1]}", f"{ours[0]:.3g} to {ours[1]:.3g}"])
        errors += [abs(a / b - 1) for a, b in zip(ours, paper, strict=True) if name != "deepseek-v3"]
    targets.append(
        Target("GB/PFLOP, largest error without V3", f"{max(errors):.1%}", "15%", max(errors) <= 0.15)
    )
    return markdown_table(["model", "paper", "twin"], rows)
