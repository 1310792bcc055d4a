"""The banner that says what limits a cluster, and on what evidence."""

from dash import html

from controlplane.telemetry.schemas import ClusterStatus
from dashboard.widgets import Tone
from twin.telemetry.cluster_state import DiagnosedFigures

NO_AGENT = "No agent is reporting."
MAX_REPORTING_PROBLEMS = 4


def tone_of(figures: DiagnosedFigures) -> Tone:
    if figures.at is None or figures.diagnosis.cause == "unknown":
        return "unknown"
    return "good" if figures.diagnosis.cause == "none" else "bad"


def live_banner(status: ClusterStatus) -> html.Div:
    if status.at is None:
        return _banner(
            NO_AGENT, "Start an agent, or check its log. The Topology tab has the command.", "unknown"
        )
    return _diagnosis_banner(status, _reporting_problems(status)[:MAX_REPORTING_PROBLEMS])


def past_banner(figures: DiagnosedFigures) -> html.Div:
    if figures.at is None:
        return _banner("No agent reported in this time range.", "Choose another range.", "unknown")
    return _diagnosis_banner(figures, more_evidence=[])


def _reporting_problems(status: ClusterStatus) -> list[str]:
    """Return the failed collectors and the stale nodes that the diagnosis does not already mention."""
    problems = [
        f"{collector} is failing: {reason}"
        for collector, reason in status.failed_collectors.items()
        if reason not in status.diagnosis.evidence
    ]
    if status.diagnosis.cause != "unknown":  # An unknown diagnosis lists the stale nodes itself.
        problems += [f"{node.name} is stale" for node in status.nodes if node.stale]
    return problems


def _diagnosis_banner(figures: DiagnosedFigures, more_evidence: list[str]) -> html.Div:
    diagnosis = figures.diagnosis
    evidence = "; ".join(diagnosis.evidence + more_evidence)
    return _banner(f"{diagnosis.summary} {diagnosis.next_step}", f"Evidence: {evidence}.", tone_of(figures))


def _banner(headline: str, detail: str, tone: Tone) -> html.Div:
    return html.Div([html.H2(headline), html.P(detail)], className=f"verdict {tone}")
