"""An alert condition is something that is wrong with a cluster now. One that lasts becomes an alert."""

from typing import NamedTuple

from twin.specs.workload import Slo
from twin.telemetry.cluster_state import DIAGNOSIS_WINDOW_S, ClusterState
from twin.telemetry.histograms import Latency
from twin.units import seconds


class AlertKey(NamedTuple):
    kind: str
    subject: str


def active_conditions(state: ClusterState, slo: Slo, now: float) -> dict[AlertKey, str]:
    """Return a summary of each condition that holds now."""
    return {
        **_stale_agents(state, now),
        **_path_outages(state, now),
        **_slo_violations(state, slo, now),
        **_diagnosed_cause(state, now),
    }


def _stale_agents(state: ClusterState, now: float) -> dict[AlertKey, str]:
    return {
        AlertKey("stale_agent", name): f"The agent {name} has stopped reporting."
        for name, source in state.sources.items()
        if source.is_stale(now)
    }


def _path_outages(state: ClusterState, now: float) -> dict[AlertKey, str]:
    outages = state.outages(now)
    conditions = {}
    if outages.decode_reads:
        conditions[AlertKey("path", "decode")] = (
            f"Prefill reads for itself again, since the second path does not deliver: {outages.decode_reads}."
        )
    if outages.read_ends:
        conditions[AlertKey("path", "read-ends")] = (
            "The gateway cannot learn when reads end, so the switches that depend on that are off: "
            f"{outages.read_ends}."
        )
    return conditions


def _slo_violations(state: ClusterState, slo: Slo, now: float) -> dict[AlertKey, str]:
    figures = state.figures(now, DIAGNOSIS_WINDOW_S)
    conditions = {}

    def check(subject: str, label: str, latency: Latency | None, limit_s: float) -> None:
        if latency is None:
            return
        value_s = getattr(latency, slo.statistic)
        if value_s > limit_s:
            conditions[AlertKey("slo", subject)] = (
                f"The {slo.statistic} {label} is {seconds(value_s)}, over the SLO of {seconds(limit_s)}."
            )

    ttft_label = "TTFT" if figures.ttft_s else "TTFT on prefill alone"
    check("ttft", ttft_label, figures.best_known_ttft_s, slo.ttft_s)
    check("tpot", "TPOT", figures.tpot_s, slo.tpot_s)
    return conditions


def _diagnosed_cause(state: ClusterState, now: float) -> dict[AlertKey, str]:
    diagnosis = state.diagnosis(now)
    if diagnosis.cause in ("none", "unknown"):
        return {}
    return {AlertKey("diagnosis", diagnosis.cause): f"{diagnosis.summary} {diagnosis.next_step}"}
