"""This module runs a what-if or a plan for the command line: on this machine, or on a server's workers."""

import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from controlplane.access.actors import COMMAND_LINE
from controlplane.cli.bootstrap import start_django
from controlplane.cli.flags import FLAG_OF_KEY
from controlplane.cli.local_size import check_size
from controlplane.cli.output import progress_bar
from controlplane.cli.remote import connect
from controlplane.whatif.schemas import (
    ENDED_BY_KIND,
    MAX_TRACE_BYTES,
    TRACE_TOO_LARGE,
    EndedSimulation,
    SimulationSummary,
    UploadedTrace,
)
from twin.analysis import questions
from twin.analysis.observation import Observation
from twin.analysis.refusals import require_some_point_fits
from twin.analysis.simulation_input import resolve_request
from twin.analysis.simulation_result import (
    PointRun,
    ResultHeader,
    SimulationResult,
    whatif_result,
)
from twin.analysis.whatif import RunOutcome, run_point
from twin.errors import InputError, labelled, validated
from twin.io.api import ApiClient, Unreachable
from twin.io.files import load_scenario_with_files
from twin.io.records import trace_files
from twin.io.terminal import warn
from twin.io.text import parse_setting
from twin.io.workers import run_in_workers
from twin.specs.changes import as_given
from twin.specs.scenario import Scenario
from twin.specs.simulation_request import SimulationRequest, is_inside_swept
from twin.specs.study import Study
from twin.units import size

MAX_NAME_CHARS = 200
POLL_INTERVAL_S = 0.5
RESTART_S = 120
"""A simulation outlives a restart of the server, so a waiting command allows the server this long."""
SLOW_UPLOAD_BYTES = 10_000_000
UPLOAD_TIMEOUT_S = 900
"""A server reads the whole of a trace before it answers, and may have others to read first."""


class PreparedRequest(NamedTuple):
    request: SimulationRequest
    body: dict[str, Any]
    """A server is sent the request as the user gave it, with its presets not spelled out."""
    traces: list[Path]
    """The workload plays these traces. It can have several only if it has classes."""
    files: list[Path]
    """The request is read from these files."""


def prepare(
    scenario: str | None,
    cluster: str | None,
    trace: Path | None,
    settings: list[str],
    options: dict[str, Any],
    name: str = "",
) -> PreparedRequest:
    """Load the scenario's files and validate the request. `options` are its other keys, such as `vary`."""
    source = scenario or cluster
    if not source or (scenario is not None and cluster is not None):
        raise InputError("give either a scenario or --cluster")
    body = {"name": name or source[-MAX_NAME_CHARS:], **options}
    if scenario:
        loaded, files = load_scenario_with_files(scenario, trace, None, settings)
        body["scenario"] = as_given(loaded)
        traces = [Path(each) for each in loaded.workload.traces]
        changes = dict(parse_setting(setting) for setting in settings)
        swept_keys = options.get("vary", {})
        body["set"] = {key: value for key, value in changes.items() if is_inside_swept(key, swept_keys)}
    else:
        traces = [trace] if trace else []
        files = trace_files(trace) if trace else []
        body["cluster"] = cluster
        body["set"] = dict(parse_setting(setting) for setting in settings)
    return PreparedRequest(request_from(body), body, traces, files)


def request_from(body: dict[str, Any]) -> SimulationRequest:
    """Validate a request that was made from flags, so that a refusal names the flag."""
    with labelled(FLAG_OF_KEY):
        return validated(SimulationRequest, body)


def run_to_end(prepared: PreparedRequest, server: str | None, force: bool = False) -> SimulationResult:
    """Return the result, from the server's workers if a server is given, or else from this machine.

    `force` lets this machine start a what-if of any size.
    """
    if not server:
        return _run_here(prepared, force)
    started = start_on_server(prepared, server)
    warn(f"Simulation {started.id} has started, and goes on if you stop this command.")
    return wait_for(server, started.id)


def start_on_server(prepared: PreparedRequest, server: str) -> SimulationSummary:
    body = prepared.body
    if len(prepared.traces) > 1:
        raise InputError(
            f"{len(prepared.traces)} classes play a trace, and a server takes one; "
            "run it here, without --server"
        )
    for trace in prepared.traces:
        body = body | {"trace": _upload(server, trace).id}
    return connect(server).post("simulations", orjson.dumps(body), SimulationSummary)


def wait_for(server: str, number: int) -> EndedSimulation:
    api = connect(server)
    route = f"simulations/{number}"
    with progress_bar(f"simulation {number}") as progress:
        summary = api.get(route, SimulationSummary)
        answered_at = time.monotonic()
        while not summary.has_ended:
            progress(summary.progress)
            time.sleep(POLL_INTERVAL_S)
            try:
                summary = api.get(route, SimulationSummary)
                answered_at = time.monotonic()
            except Unreachable as error:
                if time.monotonic() - answered_at > RESTART_S:
                    raise InputError(
                        f"{error}; once it is back, run `twinpath whatif show {number}`"
                    ) from None
    return api.get(route, ENDED_BY_KIND[summary.kind])


def _upload(server: str, trace: Path) -> UploadedTrace:
    if trace.is_dir():
        raise InputError(f"{trace} is a folder, and a server takes one file; run it here, without --server")
    try:
        file = trace.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {trace}: {error.strerror}") from None
    with file:
        size_bytes = trace.stat().st_size
        if size_bytes > MAX_TRACE_BYTES:
            raise InputError(f"{trace} {TRACE_TOO_LARGE}")
        if size_bytes > SLOW_UPLOAD_BYTES:
            warn(f"Uploading {trace} ({size(size_bytes)}), which the server then checks.")
        return ApiClient(server, UPLOAD_TIMEOUT_S).post("traces", file, UploadedTrace, name=trace.name)


def _run_here(prepared: PreparedRequest, force: bool) -> SimulationResult:
    request = prepared.request
    observation = _observe(request.cluster, needs_traffic=not prepared.traces) if request.cluster else None
    # Where several classes play traces, the scenario already names each one's file.
    trace = str(prepared.traces[0]) if len(prepared.traces) == 1 else None
    task, assumptions = resolve_request(request, observation, trace)
    header = ResultHeader(
        name=request.name,
        state="done",
        version=version("twinpath"),
        input=task.model_dump(mode="json"),
        assumptions=assumptions,
        errors=[],
    )
    if isinstance(task, Study):
        return whatif_result(header, _run_points(task, force))
    kind = questions.kind_of(task)
    with progress_bar(kind) as progress:
        answer = questions.answer(task, progress)
    return questions.result_of(kind, header, answer.model_dump_json())


def _observe(cluster: str, needs_traffic: bool) -> Observation:
    start_django()
    from controlplane.predictions.services import observe_now  # Django must be started first.

    return observe_now(COMMAND_LINE, cluster, needs_traffic)


def _run_points(study: Study, force: bool) -> list[PointRun]:
    """Run the points in parallel, with a process for each core."""
    points = study.points()
    require_some_point_fits(points)
    scenarios = [point.scenario for point in points]
    check_size(scenarios, study.find_capacity, may_refuse=not force)
    with progress_bar("simulating") as progress:
        outcomes = run_in_workers(partial(_run_one, study.find_capacity), scenarios, progress)
    return [
        PointRun(
            settings=point.settings,
            seed=point.scenario.seed,
            state="done",
            scenario=point.scenario.model_dump(mode="json"),
            outcome=outcome,
        )
        for point, outcome in zip(points, outcomes, strict=True)
    ]


def _run_one(find_capacity: bool, scenario: Scenario, progress: Callable[[float], None]) -> RunOutcome:
    return run_point(scenario, find_capacity, progress)
