"""Measure how far the fast simulator is from the reference model, over many small random clusters."""

import sys
from collections.abc import Iterable
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from benchmarks.common import markdown_table
from benchmarks.reference_cases import FLEETS, SCARCE_LINKS, SCARCE_RESOURCES, WORKLOADS, random_case
from twin.simulator.reference.run import simulate_reference
from twin.simulator.results.result import Result
from twin.simulator.results.trust import crowded_link
from twin.simulator.run import simulate
from twin.specs.scenario import Scenario

CASES = 200
FIRST_SEED = 1000

BOUNDS = {"throughput": 0.03, "JCT": 0.03, "mean TTFT": 0.05, "mean TPOT": 0.05}

NUDGE = 1e-4
"""The fast simulator is also run with its rates lower by this share, which shows how chaotic a case is."""
LARGER_NUDGES = (-3e-3, -1e-3, 1e-3, 3e-3)
LAUNCH_SCALES = (0.9, 1.1)
"""These shift a prefill pass by a few milliseconds."""
NUDGED_RATES = ("compute_efficiency", "memory_efficiency", "storage_efficiency", "nic_efficiency")


Differences = dict[str, float]


class CaseOutcome(NamedTuple):
    seed: int
    fleet: str
    workload: str
    scarce: str
    crowded: bool
    preempts: bool
    chaotic: bool
    """This is worked out only for a case that is outside the bounds."""
    from_reference: Differences
    from_nudged: Differences


def differences(result: Result, baseline: Result) -> Differences:
    """Return by what share each figure of the result exceeds the baseline's."""
    pairs = {
        "throughput": (result.throughput.output_tokens_per_s, baseline.throughput.output_tokens_per_s),
        "JCT": (result.jct_s, baseline.jct_s),
        "mean TTFT": (result.ttft_s.mean, baseline.ttft_s.mean),
        "mean TPOT": (result.tpot_s.mean, baseline.tpot_s.mean),
    }
    return {name: value / base - 1 for name, (value, base) in pairs.items() if value and base}


def is_crowded(result: Result) -> bool:
    """Return whether a link that several transfers use at once was busy for most of the run."""
    return crowded_link(result.use.mean) is not None


def is_outside_bounds(found: Differences) -> bool:
    return any(abs(difference) > BOUNDS[figure] for figure, difference in found.items())


def nudged(scenario: Scenario, share: float = NUDGE) -> Scenario:
    return _with_scaled(scenario, NUDGED_RATES, 1 - share)


def is_chaotic(scenario: Scenario, fast: Result) -> bool:
    """Return whether the fast simulator leaves the bounds of its own result if its rates change by 0.3%.

    Such a change slows every step alike, and so may leave requests in their order. Where engines preempt,
    prefill alone is shifted too. It takes a small part of such a run, so it moves JCT only by reordering.
    """
    results = (simulate(nudged(scenario, share)) for share in LARGER_NUDGES)
    if any(is_outside_bounds(differences(result, fast)) for result in results):
        return True
    if not fast.requests.preempted:
        return False
    shifted = (simulate(_with_scaled(scenario, ["launch_s"], scale)) for scale in LAUNCH_SCALES)
    return any(abs(differences(result, fast)["JCT"]) > BOUNDS["JCT"] for result in shifted)


def _with_scaled(scenario: Scenario, parameters: Iterable[str], scale: float) -> Scenario:
    calibration = scenario.cluster.calibration
    scaled = calibration.model_copy(update={name: scale * getattr(calibration, name) for name in parameters})
    cluster = scenario.cluster.model_copy(update={"calibration": scaled})
    return scenario.model_copy(update={"cluster": cluster})


def compare(seed: int, folder: Path) -> CaseOutcome:
    fleet, workload, scarce, scenario = random_case(Random(seed).choice, folder)
    fast = simulate(scenario)
    reference = simulate_reference(scenario)
    from_nudged = differences(fast, simulate(nudged(scenario)))
    preempts = reference.requests.preempted > 0
    from_reference = differences(fast, reference)
    chaotic = is_outside_bounds(from_reference) and is_chaotic(scenario, fast)
    return CaseOutcome(
        seed, fleet, workload, scarce, is_crowded(fast), preempts, chaotic, from_reference, from_nudged
    )


def row_of(name: str, cases: list[Differences]) -> list[str]:
    """Return the median, the 95th percentile and the worst of each figure's absolute difference."""
    cells = [name, str(len(cases)), str(sum(map(is_outside_bounds, cases)))]
    for figure in BOUNDS:
        sizes = np.abs([case[figure] for case in cases])
        cells.append(" / ".join(f"{100 * size:.1f}" for size in np.percentile(sizes, [50, 95, 100])))
    return cells


def report(outcomes: list[CaseOutcome]) -> str:
    slowed = [each for each in outcomes if each.scarce in SCARCE_LINKS]
    groups = {
        "all": outcomes,
        "no shared link slowed": [each for each in outcomes if each.scarce not in SCARCE_LINKS],
        "one slowed, not crowded": [each for each in slowed if not each.crowded],
        "one slowed and crowded": [each for each in slowed if each.crowded],
    }
    for name in FLEETS:
        groups[f"fleet: {name}"] = [each for each in outcomes if each.fleet == name]
    for name in WORKLOADS:
        groups[f"workload: {name}"] = [each for each in outcomes if each.workload == name]
    groups["with preemption"] = [each for each in outcomes if each.preempts]
    for name in SCARCE_RESOURCES:
        groups[f"scarce: {name}"] = [each for each in outcomes if each.scarce == name]
    rows = [row_of(name, [each.from_reference for each in group]) for name, group in groups.items() if group]
    rows.append(row_of("all, against the fast one nudged", [each.from_nudged for each in outcomes]))

    lines = [markdown_table(["cases", "count", "outside", *(f"{name}, %" for name in BOUNDS)], rows), ""]
    for each in outcomes:
        if is_outside_bounds(each.from_reference):
            figures = ", ".join(f"{name} {share:+.1%}" for name, share in each.from_reference.items())
            links = "a crowded link" if each.crowded else "no crowded link"
            case = f"{each.fleet}; {each.workload}; scarce: {each.scarce}; {links}"
            if each.chaotic:
                case += "; chaotic"
            lines.append(f"seed {each.seed} ({case}): {figures}")
    return "\n".join(lines)


def main(cases: int) -> None:
    with TemporaryDirectory() as folder:
        print(report([compare(seed, Path(folder)) for seed in range(FIRST_SEED, FIRST_SEED + cases)]))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else CASES)
