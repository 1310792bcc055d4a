"""These services start, read, cancel and delete simulations. A simulation is a what-if or a question."""

from importlib.metadata import version
from typing import Any, get_args

from django.db import IntegrityError, transaction
from django.db.models import Avg, Count, Min, Q, QuerySet

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.errors import Busy, Conflict, NotFound, Refusal
from controlplane.predictions import services as predictions
from controlplane.whatif import stored_request, uploads
from controlplane.whatif.models import UNFINISHED_STATES, Run, Simulation, Trace
from controlplane.whatif.schemas import (
    ENDED_BY_KIND,
    EndedSimulation,
    RunsByState,
    SimulationSummary,
)
from twin.analysis import questions
from twin.analysis.refusals import require_some_point_fits
from twin.analysis.run_size import require_affordable
from twin.analysis.simulation_input import SimulationInput, resolve_request
from twin.analysis.simulation_result import PointRun, ResultHeader, RunState, SimulationResult, whatif_result
from twin.analysis.whatif import RunOutcome
from twin.reporting.whatif_title import title_of
from twin.schema import MAYBE_NEWER
from twin.specs.simulation_request import SimulationRequest
from twin.specs.study import Study, SweepPoint

MAX_UNFINISHED = 32
MAX_NAME_CHARS = 200


def start(
    actor: Actor, request: SimulationRequest, once: str | None = None, title: str = ""
) -> SimulationSummary:
    """Store the simulation with a queued row for each run. A worker finds them within a second.

    If the actor has made the same request with the same key `once` before, return that simulation instead.
    The `title` names a simulation whose request has no name. By default it says what was asked.
    """
    actor.require("operator")
    fingerprint = stored_request.fingerprint(actor, once, request) if once else None
    if earlier := _started_with(actor, fingerprint):
        return earlier
    unfinished = Run.objects.filter(state__in=UNFINISHED_STATES).values("simulation").distinct()
    if unfinished.count() >= MAX_UNFINISHED:
        raise Busy(f"the server already has {MAX_UNFINISHED} unfinished simulations; wait, or cancel one")

    trace = None if request.trace is None else uploads.get(actor, request.trace)
    observation = None
    if request.cluster:
        observation = predictions.observe_now(actor, request.cluster, needs_traffic=trace is None)
    trace_name = trace.name if trace else None
    resolved = resolve_request(request, observation, trace_name)
    task = resolved.task
    if set(task.scenario.workload.traces) != ({trace_name} if trace_name else set()):
        raise Refusal("the workload plays a trace, so upload it; only the command line opens a path")

    if isinstance(task, Study):
        points = task.points()
        require_some_point_fits(points)
        require_affordable(points, trace.requests if trace else 0, task.find_capacity)
    else:
        points = [SweepPoint(settings={}, scenario=task.scenario)]
        if request.advise:  # The advice sets every option beside today's fleet, so that must run.
            require_some_point_fits(points)
    name = request.name or title[:MAX_NAME_CHARS] or title_of(request, trace_name)
    try:
        simulation = _store(actor, request, name, fingerprint, resolved, points)
    except IntegrityError:
        if simultaneous := _started_with(actor, fingerprint):
            return simultaneous
        raise
    return read_summary(actor, simulation.pk)


def all_simulations(actor: Actor) -> QuerySet[Simulation]:
    """Return the simulations, newest first, annotated with what `summarise` needs."""
    actor.require("viewer")
    runs_by_state = {state: Count("runs", filter=Q(runs__state=state)) for state in get_args(RunState)}
    simulations = Simulation.objects.defer("input", "request", "assumptions")
    refused = Count("runs", filter=Q(runs__refused=True))
    return simulations.annotate(
        progress=Avg("runs__progress"), started_at=Min("runs__started_at"), refused=refused, **runs_by_state
    ).order_by("-pk")


def summarise(simulation: Any) -> SimulationSummary:
    """Return the summary of a row of `all_simulations`, whose annotations the model's type does not have."""
    counts = RunsByState.model_validate(simulation, from_attributes=True)
    if simulation.refused == counts.done and counts.overall_state in ("done", "failed"):
        # A sweep is done even though some of its points cannot run, but not if none of them can.
        counts = counts.model_copy(update={"done": 0, "failed": counts.total})
    return SimulationSummary(
        id=simulation.pk,
        name=simulation.name,
        kind=simulation.kind,
        state=counts.overall_state,
        progress=simulation.progress,
        run_counts=counts,
        author=simulation.author,
        created_at=simulation.created_at,
        running_since=simulation.started_at if counts.overall_state == "running" else None,
    )


def read_summary(actor: Actor, number: int) -> SimulationSummary:
    return summarise(_get(actor, number))


def read_request(actor: Actor, number: int) -> SimulationRequest:
    """Return the request as it was asked, with its trace's id, so that it can be changed and run again."""
    return stored_request.request_of(_get(actor, number))


def trace_of(actor: Actor, number: int) -> Trace | None:
    return _get(actor, number).trace


def read(actor: Actor, number: int) -> EndedSimulation | SimulationSummary:
    """Return the simulation with its results if it has ended. Until then, keep polling cheap."""
    simulation = _get(actor, number)
    summary = summarise(simulation)
    return _with_results(simulation, summary) if summary.has_ended else summary


def read_result(actor: Actor, number: int) -> EndedSimulation:
    """Return the simulation with its results, or raise Conflict if it has not ended."""
    simulation = read(actor, number)
    if not isinstance(simulation, EndedSimulation):
        raise Conflict(f"simulation {number} is still {simulation.state}; wait until it has ended")
    return simulation


@transaction.atomic
def cancel(actor: Actor, number: int) -> SimulationSummary:
    """Cancel the unfinished runs, and keep those that have finished."""
    actor.require("operator")
    simulation = _get(actor, number)
    cancelled = simulation.runs.filter(state__in=UNFINISHED_STATES).update(state="cancelled")
    if cancelled:
        audit.record(actor, "simulation.cancel", str(simulation))
    return read_summary(actor, number)


@transaction.atomic
def delete(actor: Actor, number: int) -> None:
    actor.require("operator")
    simulation = _get(actor, number)
    audit.record(actor, "simulation.delete", str(simulation), before={"name": simulation.name})
    simulation.delete()


def _get(actor: Actor, number: int) -> Simulation:
    simulation = all_simulations(actor).filter(pk=number).first()
    if simulation is None:
        raise NotFound(f"no simulation has the id {number}")
    return simulation


def _started_with(actor: Actor, fingerprint: str | None) -> SimulationSummary | None:
    if fingerprint is None:
        return None
    simulation = all_simulations(actor).filter(fingerprint=fingerprint).first()
    return summarise(simulation) if simulation else None


@transaction.atomic
def _store(
    actor: Actor,
    request: SimulationRequest,
    name: str,
    fingerprint: str | None,
    resolved: SimulationInput,
    points: list[SweepPoint],
) -> Simulation:
    simulation = Simulation.objects.create(
        name=name,
        request=stored_request.as_text(request),
        fingerprint=fingerprint,
        kind="study" if isinstance(resolved.task, Study) else questions.kind_of(resolved.task),
        input=resolved.task.model_dump(mode="json"),
        assumptions=resolved.assumptions,
        trace_id=request.trace,
        author=actor.name,
    )
    Run.objects.bulk_create(
        Run(
            simulation=simulation,
            number=number,
            settings=list(point.settings.items()),
            scenario=point.scenario.model_dump(mode="json"),
        )
        for number, point in enumerate(points)
    )
    audit.record(actor, "simulation.start", str(simulation), after={"name": name, "runs": len(points)})
    return simulation


def _with_results(simulation: Simulation, summary: SimulationSummary) -> EndedSimulation:
    runs = list(simulation.runs.order_by("number"))
    versions = sorted({run.version for run in runs if run.version})
    errors = {run.error for run in runs if run.error}
    if summary.state == "failed":
        outcomes = [_stored_outcome(run) for run in runs if run.refused]
        errors |= {outcome.refused for outcome in outcomes if outcome and outcome.refused}
    header = ResultHeader(
        name=summary.name,
        state=summary.state,
        version=", ".join(versions) or version("twinpath"),
        input=simulation.input,
        assumptions=simulation.assumptions,
        errors=sorted(errors),
    )
    result: SimulationResult
    if summary.kind == "study":
        result = whatif_result(header, [_point_run(run) for run in runs])
    else:
        [run] = runs
        result = questions.result_of(summary.kind, header, run.outcome)
    return ENDED_BY_KIND[summary.kind](**dict(summary) | dict(result))


def _point_run(run: Run) -> PointRun:
    return PointRun(
        settings=dict(run.settings),
        seed=run.scenario["seed"],
        state=run.state,
        attempts=run.attempt,
        scenario=run.scenario,
        outcome=_stored_outcome(run),
    )


def _stored_outcome(run: Run) -> RunOutcome | None:
    """Return what the run's worker stored. That worker may have been of another version than this one."""
    return RunOutcome.model_validate_json(run.outcome, context=MAYBE_NEWER) if run.outcome else None
