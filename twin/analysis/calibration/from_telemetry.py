"""Calibrate from a cluster's telemetry, by simulating each observed stretch with trial parameters."""

from collections.abc import Callable
from itertools import count

from twin.analysis.calibration.fitting import FITTED_PARAMETERS, PRIOR_WEIGHT, Comparison, fit_calibration
from twin.analysis.calibration.result import CalibrationResult
from twin.analysis.calibration.solve import SolverSettings
from twin.analysis.observation import Observation
from twin.analysis.prediction import predict
from twin.specs.calibration import Calibration, Fit

METRIC_WEIGHTS = {"tpot_s": 1, "requests_per_s": 1, "storage_read_s": 0.7, "ttft_s": 0.7}
SOLVER_SETTINGS = SolverSettings(PRIOR_WEIGHT, step=0.2, rounds=4, max_efficiency=1, noise=0.02)
"""A simulation is slow and its result is noisy, so the solver takes a few long steps."""
RUNS_PER_OBSERVATION = SOLVER_SETTINGS.rounds * (1 + len(FITTED_PARAMETERS)) + 2
"""Each round simulates once as it stands, and once for each parameter. Two more runs give the errors."""


def from_telemetry(
    observations: list[Observation], progress: Callable[[float], None] | None = None
) -> CalibrationResult:
    """Fit the cluster of the last observation. `progress` is told roughly what share of the work is done."""
    runs = count(1)
    expected_runs = RUNS_PER_OBSERVATION * len(observations)

    def compare(calibration: Calibration) -> list[Comparison]:
        comparisons = []
        for observation in observations:
            comparisons += _compare(observation, calibration)
            if progress:
                runs_done = next(runs)
                progress(runs_done / expected_runs)
        return comparisons

    cluster = observations[-1].scenario.cluster
    fitted_to = Fit(
        gpus=sorted({pool.hardware.gpu.preset or "custom" for pool in cluster.pools.values()}),
        max_context_tokens=max(each.scenario.workload.longest_tokens or 1 for each in observations),
        source="this cluster's telemetry",
    )
    result = fit_calibration(cluster.calibration, compare, fitted_to, SOLVER_SETTINGS)
    assumptions = [line for observation in observations for line in observation.assumptions]
    return result.model_copy(update={"assumptions": list(dict.fromkeys(assumptions))})


def _compare(observation: Observation, calibration: Calibration) -> list[Comparison]:
    cluster = observation.scenario.cluster.model_copy(update={"calibration": calibration})
    prediction = predict(observation.scenario.model_copy(update={"cluster": cluster})).metrics
    comparisons = []
    for metric, weight in METRIC_WEIGHTS.items():
        measured = getattr(observation.measured, metric)
        if measured:
            # The solver needs the same errors in every run, so a metric with no prediction counts as exact.
            predicted = getattr(prediction, metric) or measured
            comparisons.append(Comparison(predicted, measured, weight))
    return comparisons
