"""The banner that says what limits a cluster, and on what evidence."""

import time
from math import ceil

from dash import html

from controlplane.incidents.schemas import IncidentDetail
from controlplane.telemetry.schemas import ClusterStatus, PastStatus
from dashboard.query import Query, query_value
from dashboard.widgets import Tone, format_time
from twin.telemetry.diagnosis import Diagnosis
from twin.telemetry.diagnosis.no_limit import NO_AGENT
from twin.units import seconds

MAX_REPORTING_PROBLEMS = 4
DROPPED_SHOWN_FOR_S = 24 * 3600


def tone_of(diagnosis: Diagnosis) -> Tone:
    if diagnosis.cause == "unknown":
        return "unknown"
    return "good" if diagnosis.cause == "none" else "bad"


def headline_of(status: ClusterStatus) -> str:
    """Return the sentences that say what is wrong with a cluster now, with no advice."""
    if status.at is None and not status.ticks_stopped:
        return NO_AGENT
    return " ".join(each.summary for each in [status.diagnosis, *status.other_problems])


def live_banner(status: ClusterStatus) -> html.Div:
    banner = _live_verdict(status)
    banner.children += [html.P(note, className="warning") for note in _history_notes(status)]
    return banner


def _history_notes(status: ClusterStatus) -> list[str]:
    notes = []
    if status.history_behind_s and not status.ticks_stopped:
        notes.append(
            f"History is {seconds(ceil(status.history_behind_s))} behind, because samples wait to be added. "
            "The charts fill in as it catches up."
        )
    dropped = status.dropped
    if dropped and time.time() - dropped.at < DROPPED_SHOWN_FOR_S:
        notes.append(
            f"Samples were dropped at {format_time(dropped.at)}, because {dropped.reason}. "
            f"History lacks {dropped.samples:,} in all."
        )
    return notes


def _live_verdict(status: ClusterStatus) -> html.Div:
    diagnosis = status.diagnosis
    headline = f"{diagnosis.summary} {diagnosis.next_step}"
    if status.ticks_stopped:
        return _banner(headline, [f"Evidence: {'; '.join(diagnosis.evidence)}."], "bad")
    if status.at is None and status.history_behind_s:
        return _banner("The cluster's present state is not known yet.", [], "unknown")
    if status.at is None:
        return _banner(
            NO_AGENT, ["Start an agent, or check its log. The Topology tab has the command."], "unknown"
        )
    evidence = diagnosis.evidence + _reporting_problems(status)[:MAX_REPORTING_PROBLEMS]
    details = [f"Evidence: {'; '.join(evidence)}."]
    details += [f"Also: {each.summary} {each.next_step}" for each in status.other_problems]
    return _banner(headline, details, tone_of(diagnosis))


def _reporting_problems(status: ClusterStatus) -> list[str]:
    """Return the failed collectors and the stale nodes that the diagnosis does not already mention."""
    diagnoses = [status.diagnosis, *status.other_problems]
    facts = {fact for each in diagnoses for fact in each.evidence}
    accounted_for = {*status.drained, *(name for each in diagnoses for name in each.subjects)}
    problems = [
        f"{collector} is failing: {reason}"
        for collector, reason in status.failed_collectors.items()
        if reason not in facts
    ]
    if status.diagnosis.cause != "unknown":  # An unknown diagnosis lists the stale nodes itself.
        problems += [
            f"{node.name} is stale" for node in status.nodes if node.stale and node.name not in accounted_for
        ]
    return problems


def past_banner(past: PastStatus, query: Query) -> html.Div:
    """Tell of the incident that the address names with `incident`, or else of the range's main one."""
    if past.incidents:
        named = (each for each in past.incidents if str(each.id) == query_value(query, "incident"))
        return _incident_banner(next(named, past.incidents[0]), others=len(past.incidents) - 1)
    if past.at is None:
        return _banner("No agent reported in this time range.", ["Choose another range."], "unknown")
    diagnosis = past.diagnosis
    return _banner(diagnosis.summary, [f"Evidence: {'; '.join(diagnosis.evidence)}."], tone_of(diagnosis))


def _incident_banner(incident: IncidentDetail, others: int) -> html.Div:
    diagnosis = incident.diagnosis
    end = f"to {format_time(incident.ended_at)}" if incident.ended_at else "until now"
    when = f"This was diagnosed from {format_time(incident.started_at)} {end}."
    if others:
        when += f" The timeline has {others} more in this range."
    evidence = f"Evidence at {format_time(incident.worst_at)}: {'; '.join(diagnosis.evidence)}."
    return _banner(f"{diagnosis.summary} {diagnosis.next_step}", [when, evidence], tone_of(diagnosis))


def _banner(headline: str, details: list[str], tone: Tone) -> html.Div:
    return html.Div([html.H2(headline), *map(html.P, details)], className=f"verdict {tone}")
