"""Starting, reading and cancelling simulations."""

from importlib.metadata import version
from typing import Any

import orjson
from django.db import transaction
from django.db.models import Avg, Count, Q, QuerySet

from controlplane.access import audit
from controlplane.access.actors import Actor
from controlplane.errors import Busy, NotFound, Refusal
from controlplane.predictions import services as predictions
from controlplane.whatif import uploads
from controlplane.whatif.models import UNFINISHED, Run, Simulation, Trace
from twin.analysis.run_size import require_affordable
from twin.analysis.whatif import gather
from twin.schema import brief
from twin.specs.simulation_request import SimulationRequest
from twin.specs.study import Study, SweepPoint

MOST_UNFINISHED = 32
Json = dict[str, Any]


def start(actor: Actor, question: SimulationRequest) -> Json:
    """Workers find it within a second."""
    actor.require("operator")
    if Run.objects.filter(state__in=UNFINISHED).values("simulation").distinct().count() >= MOST_UNFINISHED:
        raise Busy(f"{MOST_UNFINISHED} simulations are unfinished, which is the most; wait, or cancel one")
    trace, base, assumptions = None, question.scenario, list[str]()
    if question.cluster:
        observation = predictions.observe_now(actor, question.cluster)
        base, assumptions = brief(observation.scenario), observation.assumptions
    if question.trace is not None:
        trace, assumptions = uploads.get(question.trace), []
    uploaded = trace.name if trace else None
    asked = question.about(base, uploaded)
    if asked.scenario.workload.trace != uploaded:
        raise Refusal("workload.trace is a path, which only the command line opens; upload the trace")
    points = asked.points() if isinstance(asked, Study) else [SweepPoint({}, asked.scenario)]
    if isinstance(asked, Study):
        require_affordable(points, trace.requests if trace else 0, asked.find_capacity)
    with transaction.atomic():
        simulation = Simulation.objects.create(
            name=question.name,
            kind="study" if isinstance(asked, Study) else "plan",
            input=asked.model_dump(mode="json"),
            assumptions=assumptions,
            trace=trace,
            author=actor.name,
        )
        Run.objects.bulk_create(
            Run(
                simulation=simulation,
                number=number,
                settings=list(settings.items()),
                scenario=scenario.model_dump(mode="json"),
            )
            for number, (settings, scenario) in enumerate(points)
        )
        audit.record(
            actor, "simulation.start", str(simulation), after={"name": question.name, "runs": len(points)}
        )
    return summary(get(actor, simulation.pk))


def every(actor: Actor) -> QuerySet[Simulation]:
    actor.require("viewer")
    counts = {
        state: Count("runs", filter=Q(runs__state=state))
        for state in (*UNFINISHED, "done", "failed", "cancelled")
    }
    rows = Simulation.objects.defer("input", "assumptions")
    return rows.annotate(progress=Avg("runs__progress"), **counts).order_by("-pk")


def get(actor: Actor, number: int) -> Simulation:
    if simulation := every(actor).filter(pk=number).first():
        return simulation
    raise NotFound(f"no simulation has the id {number}")


def summary(simulation: Any) -> Json:
    """Of one that `every` or `get` gave."""
    counts = {state: getattr(simulation, state) for state in (*UNFINISHED, "done", "failed", "cancelled")}
    if counts["queued"] == sum(counts.values()):
        state = "queued"
    elif counts["queued"] or counts["running"]:
        state = "running"
    else:
        state = next(state for state in ("cancelled", "failed", "done") if counts[state])
    return {
        "id": simulation.pk,
        "name": simulation.name,
        "kind": simulation.kind,
        "basis": "simulated",
        "state": state,
        "progress": simulation.progress,
        "run_counts": counts,
        "author": simulation.author,
        "created_at": simulation.created_at,
    }


def document(actor: Actor, number: int) -> Json:
    """Results come once it has ended, so that polling stays cheap."""
    simulation = get(actor, number)
    found = summary(simulation)
    if found["state"] in UNFINISHED:
        return found
    rows = list(simulation.runs.order_by("number"))
    runs = [
        {
            "settings": dict(run.settings),
            "seed": run.scenario["seed"],
            "state": run.state,
            "attempts": run.attempt,
            "scenario": run.scenario,
            "outcome": orjson.loads(run.outcome or "null"),
        }
        for run in rows
    ]
    found |= {
        "version": ", ".join(sorted({run.version for run in rows if run.version})) or version("twinpath"),
        "input": simulation.input,
        "assumptions": simulation.assumptions,
        "errors": sorted({run.error for run in rows if run.error}),
    }
    if simulation.kind == "plan":
        return found | {"answer": runs[0]["outcome"], "rows": [], "runs": []}
    return found | {"rows": gather(runs), "runs": runs}


@transaction.atomic
def cancel(actor: Actor, number: int) -> Json:
    """Runs that have finished are kept."""
    actor.require("operator")
    simulation = get(actor, number)
    if simulation.runs.filter(state__in=UNFINISHED).update(state="cancelled"):
        audit.record(actor, "simulation.cancel", str(simulation))
    return summary(get(actor, number))


@transaction.atomic
def delete(actor: Actor, number: int) -> None:
    actor.require("operator")
    simulation = get(actor, number)
    audit.record(actor, "simulation.delete", str(simulation), before={"name": simulation.name})
    simulation.delete()


def describe_trace(trace: Trace) -> Json:
    return {"id": trace.pk, "name": trace.name, "requests": trace.requests}
