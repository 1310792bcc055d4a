"""The DualPath paper's engine, from its offline JCTs on the 64K data set."""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from math import log

from benchmarks.common import data
from twin.analysis.calibration.solve import Values, solve
from twin.io.files import load_scenario
from twin.io.records import read_records
from twin.simulator.results.result import Result
from twin.simulator.run import simulate

PRIOR = {
    "storage_efficiency": 0.97,
    "transfer_efficiency": 0.3,
    "attention_efficiency": 0.69,
    "layer_s": 55e-6,
    "latent_layer_s": 105e-6,
    "sequence_s": 195e-6,
    "launch_s": 0.9e-3,
    "prompt_token_s": 0.25e-6,
}
"""Found by trying a few values on the same rows: a round of the fit takes minutes, so it must start close."""
ABLATION = (
    ("layerwise prefill", ("policy.loading=layerwise",), 0.1721),
    ("plus the second path", ("policy.loading=layerwise", "policy.second_path=true"), 0.3819),
    ("plus the scheduler", ("policy.preset=dualpath",), 0.4562),
)
"""Settings over `basic`, and the share of its JCT that the paper says each saves."""
ABLATION_WEIGHT = 3
"""Only its steps tell the cost of blocking from that of reading, and they are two rows among many."""


@dataclass(frozen=True)
class Run:
    scenario: str
    policy: str
    preset: str
    agents: int
    settings: tuple[str, ...] = ()


def offline_rows() -> dict[Run, float]:
    return {
        Run(row.text("scenario"), policy, row.text("preset"), row.count("agents")): row.number(f"{policy}_s")
        for row in read_records(data("measured/dualpath-offline.csv"), [("scenario", "agents")])
        for policy in ("oracle", "dualpath", "basic")
    }


def play(runs: list[Run], calibration: Values | None = None) -> list[Result]:
    with ProcessPoolExecutor() as pool:
        return list(pool.map(_play, runs, [calibration or {}] * len(runs)))


def _play(run: Run, calibration: Values) -> Result:
    settings = [f"workload.preset={run.preset}", f"workload.agents={run.agents}", *run.settings]
    settings += [f"cluster.calibration.{name}={value:.12f}" for name, value in calibration.items()]
    return simulate(load_scenario(run.scenario, policy=run.policy, settings=settings))


def fit(generic: Values) -> Values:
    """On the 64K rows of up to 1,024 agents, and the ablation at that size: the larger rows cost too much."""
    jcts = {
        run: jct_s
        for run, jct_s in offline_rows().items()
        if run.preset == "agent-64k" and run.agents <= 1024
    }
    basic = Run("paper-660b", "basic", "agent-64k", 1024)
    shares = {replace(basic, settings=step): 1 - cut for _, step, cut in ABLATION[:2]}

    def log_errors(values: Values) -> list[float]:
        runs = [*jcts, *shares]
        found = {run: each.jct_s or 0 for run, each in zip(runs, play(runs, generic | values), strict=True)}
        return [log(found[run] / jct_s) for run, jct_s in jcts.items()] + [
            ABLATION_WEIGHT * log(found[run] / found[basic] / share) for run, share in shares.items()
        ]

    # The paper's store fills its NICs, and InfiniBand's headers take about 2% of a link.
    return generic | solve(log_errors, PRIOR, pull=0.03, step=0.1, rounds=3, highest_share=0.98).values
