"""This benchmark times the advice for 128 GPUs on real coding agents, and tests its promise."""

import time
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import twin
from benchmarks.common import TargetResult, data, finish
from twin.analysis.advice.advisor import advise
from twin.analysis.advice.options import Advice
from twin.specs.advice import AdviceInput
from twin.specs.scenario import Scenario

SHORT_TRACE_TURNS = 5000
MAX_ADVICE_S = 180
OFFERS = [{"hardware": "hgx-h200", "gpu_hour": 3.5}, {"hardware": "hgx-b200", "gpu_hour": 6}]
UNSEEN_SEEDS = range(100, 120)
"""The advice has simulated none of these samples."""
MIN_SAMPLES_WITHIN_SLO = 18


def timed_advice(name: str, preset: str, trace: Path) -> tuple[Advice, TargetResult]:
    started = time.perf_counter()
    goal = AdviceInput.model_validate({"scenario": twin.load_scenario(preset, trace), "offers": OFFERS})
    advice = advise(goal)
    elapsed_s = time.perf_counter() - started
    print(f"{preset}, {name}: {advice.verdict}", end="\n\n")
    figure = f"{elapsed_s:.0f} s for {len(advice.options)} options"
    return advice, TargetResult(f"`{preset}`, {name}", figure, f"{MAX_ADVICE_S} s", elapsed_s < MAX_ADVICE_S)


def holds_on_unseen_samples(advice: Advice) -> TargetResult:
    [option] = [each for each in advice.options if each.name == advice.recommended]
    results = [
        twin.simulate(Scenario.model_validate(option.scenario | {"seed": seed})) for seed in UNSEEN_SEEDS
    ]
    within_slo = sum(bool(result.steady and result.steady.within_slo) for result in results)
    return TargetResult(
        name="the last of those: other samples on which its recommendation meets the SLO",
        figure=f"{within_slo} of {len(results)}",
        goal=str(MIN_SAMPLES_WITHIN_SLO),
        met=within_slo >= MIN_SAMPLES_WITHIN_SLO,
    )


def main() -> None:
    whole = data("traces/claude-code/turns.csv")
    with TemporaryDirectory() as folder, whole.open() as lines:
        short = Path(folder, "turns.csv")
        short.write_text("".join(islice(lines, SHORT_TRACE_TURNS + 1)))
        name = f"the first {SHORT_TRACE_TURNS:,} turns"
        targets = [
            timed_advice(name, preset, short)[1] for preset in ("h200-colocated", "h200-disaggregated")
        ]
    advice, target = timed_advice("all 49,334 turns", "h200-colocated", whole)
    finish([*targets, target, holds_on_unseen_samples(advice)])


if __name__ == "__main__":
    main()
