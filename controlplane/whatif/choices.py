"""A choice is one row of a result. These services turn it into files to deploy, or into a cluster."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from controlplane import side_process
from controlplane.access.actors import Actor
from controlplane.clusters import services as clusters
from controlplane.errors import Conflict, NotFound
from controlplane.replies import Json
from controlplane.whatif import services, uploads
from controlplane.whatif.models import Trace
from controlplane.whatif.schemas import CreatedCluster, EndedSimulation, EndedWhatIf, NewCluster
from controlplane.whatif.zip_stream import zipped
from twin.analysis.endless_workload import EndlessWorkload, endless_workload
from twin.analysis.run_size import with_trace_at
from twin.deploy.bundle import FILE_NAMES, deployment_files, manifest_of
from twin.deploy.manifest import cluster_name
from twin.errors import validated
from twin.specs.definition import ClusterDefinition
from twin.specs.scenario import Scenario
from twin.specs.study import label_of
from twin.units import counted

MAX_FILE_NAME_CHARS = 100


class Choice(NamedTuple):
    label: str
    scenario: Scenario
    trace: Trace | None
    """The scenario plays this upload wherever it names a trace."""


class Download(NamedTuple):
    file_name: str
    content: Iterator[bytes]
    """Each piece is made as it is asked for, and may need the database."""


def get(actor: Actor, number: int, position: int) -> Choice:
    """Return a row of the result, counted from 0 in the order of its table."""
    rows = _rows_of(services.read_result(actor, number))
    if not 0 <= position < len(rows):
        raise NotFound(f"simulation {number} has {counted(len(rows), 'choice')}, counted from 0")
    label, data = rows[position]
    scenario = validated(Scenario, data, label)
    trace = services.trace_of(actor, number) if scenario.workload.traces else None
    return Choice(label, scenario, trace)


def deployment(actor: Actor, number: int, position: int) -> Download:
    """Return a zip of the files that deploy the choice, with the trace that its scenario plays."""
    choice = get(actor, number, position)
    name = cluster_name(choice.scenario.cluster.model.preset or "")
    trace_files = {_file_name_of(choice.trace): uploads.chunks_of(choice.trace)} if choice.trace else {}
    paths = {path: file for path in choice.scenario.workload.traces for file in trace_files}
    texts = deployment_files(choice.scenario, name, paths)
    files: dict[str, Iterable[bytes]] = {file: [text.encode()] for file, text in texts.items()}
    return Download(f"deployment-{number}-{position}.zip", zipped(files | trace_files))


def create_cluster(actor: Actor, number: int, position: int, new: NewCluster) -> CreatedCluster:
    """Create a cluster with the choice's pools, policy and SLO: a simulated one, or one for real engines."""
    actor.require("operator")
    if clusters.every(actor).filter(name=new.name).exists():  # Say so before reading a large trace.
        raise Conflict(f"a cluster is already named {new.name}; choose another name")
    choice = get(actor, number, position)
    scenario = choice.scenario
    if new.simulated:
        workload, notes = _endless_workload(choice)
        parts = {"cluster": scenario.cluster, "workload": workload.model_dump(), "slo": scenario.slo}
        definition = validated(ClusterDefinition, dict(new) | parts)
        clusters.create(actor, definition, scenario.policy)
        notes.append(
            "Under `twinpath up` it starts by itself. "
            f"Elsewhere, `twinpath-agent twin --cluster {new.name}` runs it."
        )
    else:
        [entry] = manifest_of(scenario, new.name).clusters
        clusters.create(actor, entry, entry.policy)
        notes = ["It waits for real engines. Replace the placeholders for their hosts in its description."]
    if scenario.faults:
        notes.append("The scenario's faults are left out.")
    return CreatedCluster(name=new.name, simulated=new.simulated, notes=notes)


def _rows_of(result: EndedSimulation) -> list[tuple[str, Json]]:
    if isinstance(result, EndedWhatIf):
        return [(label_of(run.settings), run.scenario) for run in result.first_runs()]
    return [(choice.label, choice.scenario) for choice in result.choices]


def _endless_workload(choice: Choice) -> EndlessWorkload:
    if choice.trace is None:
        return side_process.call(endless_workload, choice.scenario)
    with uploads.temporary_file(choice.trace) as path:
        return side_process.call(endless_workload, with_trace_at(choice.scenario, str(path)))


def _file_name_of(trace: Trace) -> str:
    """Return a name that unzips beside the other files on any system. A trace's format is not in its name."""
    last_part = re.split(r"[/\\]", trace.name)[-1]
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", last_part)[-MAX_FILE_NAME_CHARS:].strip(".-")
    is_taken = name.lower() in map(str.lower, FILE_NAMES)
    return name if name and not is_taken else "trace"
