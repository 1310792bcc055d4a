"""The twin tries the policies before and after a guarded change under the cluster's present conditions."""

from collections.abc import Callable

from twin.analysis.drift import drift_warning
from twin.analysis.observation import Observation, TooLittleTraffic
from twin.analysis.prediction import PredictedSteadyState, predict
from twin.control.guards.findings import Forecast
from twin.control.guards.metrics import ClassLatencies, SloMetrics
from twin.errors import InputError
from twin.specs.policy import Policy
from twin.specs.scenario import Scenario

WINDOWS_S = (20, 60, 120)
"""The shortest of these that holds enough requests is simulated, so that a fault or a jump in load shows."""


def forecast(
    observe_since: Callable[[float], Observation], old_policy: Policy, settled_at: float, until: float
) -> Forecast | None:
    """Return a forecast, or None if the cluster has too little traffic or the twin cannot simulate it.

    `observe_since` returns the cluster under its new policy, from the time that it is given to `until`.
    """
    for window_s in WINDOWS_S:
        try:
            return _forecast_of(observe_since(max(settled_at, until - window_s)), old_policy, until)
        except TooLittleTraffic:
            continue
        except InputError:
            break
    return None


def _forecast_of(observation: Observation, old_policy: Policy, until: float) -> Forecast:
    scenario = observation.scenario
    new = predict(scenario)
    old = predict(scenario.model_copy(update={"policy": old_policy}))
    return Forecast(
        until=until,
        old=_slo_metrics(old.steady_state, scenario),
        new=_slo_metrics(new.steady_state, scenario),
        matches_cluster=drift_warning(new.metrics, observation.measured, scenario.slo) is None,
    )


def _slo_metrics(predicted: PredictedSteadyState, scenario: Scenario) -> SloMetrics:
    classes = {}
    for declared in scenario.workload.classes:
        if each := predicted.classes.get(declared.name):
            slo = declared.slo or scenario.slo
            classes[declared.name] = ClassLatencies(
                ttft_s=getattr(each.ttft_s, slo.statistic),
                tpot_s=getattr(each.tpot_s, slo.statistic),
                slo=slo,
            )
    return SloMetrics(
        ttft_s=getattr(predicted.ttft_s, scenario.slo.statistic),
        tpot_s=getattr(predicted.tpot_s, scenario.slo.statistic),
        requests_per_s=predicted.requests_per_s,
        waiting=0,
        classes=classes,
    )
