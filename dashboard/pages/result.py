"""The page of one simulation, under way or ended."""

from typing import Any

from dash import Input, Output, State, callback, dcc, html, set_props
from django.utils import timezone

from controlplane.access.actors import Actor
from controlplane.whatif import services as simulations
from controlplane.whatif.schemas import EndedSimulation, EndedWhatIf, SimulationSummary
from dashboard import context
from dashboard.actions import action, action_button, navigate, reload_page, report_failure
from dashboard.query import Query
from dashboard.results.cards import result_cards
from dashboard.results.choice_table import choices_card, whatif_steps_card
from dashboard.run_list import FORM_PATHS, state_indicator
from dashboard.widgets import card, empty_state, format_time, heading, stack
from twin.errors import InputError
from twin.reporting.exports import MEDIA_TYPES, export
from twin.reporting.presentation import presentation_of
from twin.units import counted

POLL_INTERVAL_MS = 700


def layout(actor: Actor, query: Query, number: str) -> list[Any]:
    simulation = simulations.read(actor, int(number))
    if isinstance(simulation, EndedSimulation):
        return _ended_page(actor, simulation)
    return _under_way_page(actor, simulation)


def _heading(actor: Actor, summary: SimulationSummary, *controls: Any) -> html.Div:
    lead = f"#{summary.id}, started by {summary.author} at {format_time(summary.created_at)}"
    edit_link = None
    if actor.may("operator"):
        href = f"{FORM_PATHS[summary.kind]}?edit={summary.id}"
        edit_link = dcc.Link("Edit and run again", href=href, className="button")
    return heading(summary.name or f"Run {summary.id}", edit_link, *controls, lead=lead)


def _under_way_page(actor: Actor, summary: SimulationSummary) -> list[Any]:
    cancel_button = action_button("Cancel", "cancel-run", summary.id) if actor.may("operator") else None
    return [
        _heading(actor, summary, cancel_button),
        html.Data(id="run", value=str(summary.id)),
        dcc.Interval(id="run-clock", interval=POLL_INTERVAL_MS),
        card(
            "Under way",
            stack(*_progress(summary), id="progress"),
            basis="simulated",
            note="The simulation goes on if you leave this page.",
        ),
    ]


def _progress(summary: SimulationSummary) -> list[Any]:
    counts = summary.run_counts
    share_done = min(summary.progress, 0.99)  # Rounding must not make an unfinished simulation read 100%.
    if summary.state == "queued":
        text = "Waiting for a worker, which takes earlier simulations first."
    elif counts.total == 1:
        text = f"{share_done:.0%} done."
    else:
        text = f"{share_done:.0%}: {counts.done} of {counts.total} runs done, {counts.running} running."
    left_s = summary.seconds_left(timezone.now())
    if left_s is not None:
        text += f" At this pace, {_time_left(left_s)} to go."
    return [html.Progress(value=str(summary.progress), max="1"), html.P(text)]


def _time_left(left_s: float) -> str:
    """The pace is uneven, so the time is rounded to whole minutes."""
    return "under a minute" if left_s < 60 else f"about {counted(round(left_s / 60), 'minute')}"


def _ended_page(actor: Actor, simulation: EndedSimulation) -> list[Any]:
    controls: list[Any] = [html.Small("Download")]
    for file_format in MEDIA_TYPES:
        controls.append(action_button(file_format.upper(), "download", f"{simulation.id}.{file_format}"))
    if actor.may("operator"):
        controls.append(action_button("Delete", "delete-run", simulation.id, confirm="Delete this run?"))
    try:
        cards = _cards(actor, simulation)
    except Exception as error:  # The result can still be downloaded, edited or deleted.
        cards = [empty_state("This result cannot be drawn", html.P(report_failure(error)))]
    title = _heading(actor, simulation, *controls, state_indicator(simulation.state))
    return [title, dcc.Download(id="download"), *cards]


def _cards(actor: Actor, simulation: EndedSimulation) -> list[Any]:
    presentation = presentation_of(simulation)
    if isinstance(simulation, EndedWhatIf):
        steps = whatif_steps_card(actor, simulation) if simulation.has_figures else None
        return [*result_cards(simulation, presentation), steps]
    table = choices_card(actor, simulation, presentation) if simulation.choices else None
    return result_cards(simulation, presentation, table)


@callback(
    Output("progress", "children"),
    Input("run-clock", "n_intervals"),
    State("run", "value"),
    prevent_initial_call=True,
)
def poll(intervals: int, number: str) -> list[Any]:
    try:
        summary = simulations.read_summary(context.actor.get(), int(number))
    except InputError:  # Someone has deleted it, which the reloaded page will say.
        summary = None
    if summary is None or summary.has_ended:
        set_props("run-clock", {"disabled": True})
        reload_page()
    return _progress(summary) if summary else []


@action("download")
def download(actor: Actor, target: str) -> None:
    """Send the browser the file that the target names, such as `12.csv`."""
    number, _, suffix = target.partition(".")
    file_format = next((known for known in MEDIA_TYPES if known == suffix), None)
    if file_format is None:
        raise InputError(f"a result can be downloaded as {', '.join(MEDIA_TYPES)}")
    simulation = simulations.read_result(actor, int(number))
    file = {
        "content": export(simulation, file_format),
        "filename": f"simulation-{simulation.id}.{file_format}",
        "type": MEDIA_TYPES[file_format],
    }
    set_props("download", {"data": file})


@action("cancel-run")
def cancel(actor: Actor, number: str) -> str:
    simulations.cancel(actor, int(number))
    return "Cancelled. The runs that had finished are kept."


@action("delete-run")
def delete(actor: Actor, number: str) -> str:
    kind = simulations.read_summary(actor, int(number)).kind
    simulations.delete(actor, int(number))
    navigate(FORM_PATHS[kind])
    return "Deleted."
