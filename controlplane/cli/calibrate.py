"""The `calibrate` command. Its imports of the twin are lazy, so that other commands start sooner."""

import time
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import orjson
from typer import Argument, Option

from controlplane.access.actors import COMMAND_LINE
from controlplane.cli.bootstrap import start_django
from controlplane.cli.output import JsonOption, print_json, progress_bar
from controlplane.cli.point_options import (
    CellsOption,
    FrameworkOption,
    GpuOption,
    GpusOption,
    ModelOption,
    TpOption,
    given_cells,
)
from controlplane.cli.remote import Server, connect
from twin.errors import InputError, validated
from twin.io.console import require_distinct, require_writable
from twin.io.output_files import write_output
from twin.io.terminal import warn

if TYPE_CHECKING:
    from twin.analysis.calibration.result import CalibrationResult
    from twin.analysis.observation import Observation

SECONDS_PER_HOUR = 3600


def calibrate(
    more_points: Annotated[
        list[Path] | None, Argument(metavar="FILE", help="More files for --points.", show_default=False)
    ] = None,
    cluster: Annotated[
        str | None,
        Option(help="Fit to this cluster's telemetry. With --points, the benchmarks ran on this cluster."),
    ] = None,
    hours: Annotated[
        float | None,
        Option(min=0.02, max=72, help="Use this many hours of the latest telemetry, by default one."),
    ] = None,
    points: Annotated[
        list[Path] | None,
        Option(
            help="Fit to benchmarks instead: a table with the columns of `estimate` and measured ones, or "
            "a file or folder of results from `vllm bench serve`, SGLang's bench_serving, AIPerf or GuideLLM."
        ),
    ] = None,
    model: ModelOption = None,
    gpu: GpuOption = None,
    framework: FrameworkOption = None,
    tp: TpOption = None,
    gpus: GpusOption = None,
    settings: CellsOption = None,
    probe: Annotated[
        Path | None, Option(help="Fit to a report from `twinpath-agent probe run` instead.")
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write the calibration to this file, which a scenario can then name.")
    ] = None,
    apply: Annotated[bool, Option("--apply", help="Make the result the calibration of --cluster.")] = False,
    server: Server = None,
    as_json: JsonOption = False,
) -> None:
    """Fit the twin's parameters to measurements, and say which of them the data cannot determine."""
    import yaml

    given = given_cells(settings, model=model, gpu=gpu, framework=framework, attn_tp=tp, num_gpus=gpus)
    if not points and (given or more_points):
        raise InputError("files, --model, --gpu, --framework, --tp, --gpus and --set all go with --points")
    require_writable({"--out": out}, [probe])
    if apply and not cluster:
        raise InputError("--apply needs --cluster")
    if points and probe:
        raise InputError("give --points or --probe, not both")
    if hours is not None and (points or probe):
        raise InputError("--hours chooses telemetry, which --points and --probe do not use; remove it")

    if probe:
        result = _fit_probe(probe, cluster, server)
    elif points:
        result = _fit_benchmarks([*points, *(more_points or [])], given, cluster, server, out)
    elif cluster:
        result = _fit_telemetry(cluster, hours or 1, server)
    else:
        raise InputError("give the measurements to fit, with --cluster, --points or --probe")

    if out:
        write_output(out, yaml.safe_dump(result.calibration, sort_keys=False))
    if as_json:
        print_json(result.model_dump())
    else:
        _show(result)
    for warning in result.warnings:
        warn(f"Warning: {warning}")
    if apply and cluster:
        previous = _apply(cluster, result.calibration, server)
        if result.failed:
            warn(
                f"Warning: {cluster} now predicts with this failed fit. To undo that, apply its manifest "
                f"with calibration: {orjson.dumps(previous).decode()}"
            )


def _fit_probe(path: Path, cluster: str | None, server: str | None) -> "CalibrationResult":
    """Start from the cluster's calibration, or else from the one that the probe was run with."""
    from twin.analysis.calibration.from_probe import from_probe
    from twin.io.files import read_mapping
    from twin.specs.calibration import Calibration
    from twin.specs.probe import ProbeReport

    report = validated(ProbeReport, read_mapping(path), path)
    start = _cluster_document(cluster, server)["cluster"]["calibration"] if cluster else report.calibration
    return from_probe(report, validated(Calibration, start, path))


def _fit_benchmarks(
    paths: list[Path], given: dict[str, str], cluster: str | None, server: str | None, out: Path | None
) -> "CalibrationResult":
    from twin.analysis.calibration.benchmark_files import MeasurementReader
    from twin.analysis.calibration.benchmark_files.cluster_setup import setup_of_cluster
    from twin.analysis.calibration.from_benchmarks import from_benchmarks
    from twin.analysis.estimate.row_completer import RowCompleter
    from twin.io.records import trace_files
    from twin.specs.definition import ClusterDefinition

    @cache
    def cells_of_cluster() -> dict[str, Any]:
        if not cluster:
            return {}
        reader.notes.append(
            f"What the results do not say of their server is taken from {cluster}, with all of its GPUs."
        )
        return setup_of_cluster(validated(ClusterDefinition, _cluster_document(cluster, server), cluster))

    require_distinct({"--out": out}, [file for path in paths for file in trace_files(path)])
    completer = RowCompleter(given)
    reader = MeasurementReader(completer, cells_of_cluster)
    source = str(paths[0]) if len(paths) == 1 else f"{paths[0]}, with the other files,"
    result = from_benchmarks(reader.read(paths), source, reader.notes)
    require_distinct({"--out": out}, completer.model_files)
    return result


def _fit_telemetry(cluster: str, hours: float, server: str | None) -> "CalibrationResult":
    from twin.analysis.calibration.from_telemetry import from_telemetry

    warn(
        f"Fitting the twin to {cluster}'s telemetry of the last {hours:g} h. "
        "This runs many simulations, and can take a few minutes."
    )
    since = time.time() - hours * SECONDS_PER_HOUR
    observations = _observations(cluster, since, server)
    with progress_bar("fitting") as progress:
        return from_telemetry(observations, progress)


def _observations(cluster: str, since: float, server: str | None) -> list["Observation"]:
    if server:
        from controlplane.predictions.schemas import ObservationList
        from twin.analysis.observation import Observation
        from twin.io.api import cluster_route

        reply = connect(server).get(f"{cluster_route(cluster)}/observations", ObservationList, since=since)
        return [validated(Observation, dict(item), server) for item in reply.items]

    start_django()
    from controlplane.predictions.services import for_calibration

    return for_calibration(COMMAND_LINE, cluster, since)


def _cluster_document(name: str, server: str | None) -> dict[str, Any]:
    """Return the cluster's definition as JSON, with its presets unexpanded, so that it can be put back."""
    if server:
        from twin.io.api import cluster_route

        document: dict[str, Any] = connect(server).request("GET", cluster_route(name))
    else:
        start_django()
        from controlplane.clusters import rows, services

        document = rows.document(services.get(COMMAND_LINE, name))
    if not document["cluster"]:
        raise InputError(
            f"{name} has no twin to calibrate; declare its model and pools under `cluster` in its manifest"
        )
    return document


def _apply(name: str, calibration: dict[str, Any], server: str | None) -> Any:
    """Make the calibration the cluster's, and return the one that it replaces."""
    document = _cluster_document(name, server)
    previous = document["cluster"]["calibration"]
    document["cluster"]["calibration"] = calibration
    if server:
        from twin.io.api import cluster_route

        connect(server).request("PUT", cluster_route(name), orjson.dumps(document))
    else:
        from controlplane.clusters import services
        from twin.specs.definition import ClusterDefinition

        services.replace(COMMAND_LINE, name, ClusterDefinition.model_validate(document))
    return previous


def _show(result: "CalibrationResult") -> None:
    from controlplane.cli.tables import show_table
    from twin.reporting.text_table import TextTable

    rows = [
        [name, f"{parameter.before:.3g}", f"{parameter.after:.3g}", "yes" if parameter.determined else "no"]
        for name, parameter in result.parameters.items()
    ]
    title = "calibration: the fit has failed" if result.failed else "calibration"
    show_table(title, TextTable(["parameter", "before", "after", "determined"], rows), _notes(result))


def _notes(result: "CalibrationResult") -> list[str]:
    preset = result.calibration.get("preset")
    start = f"the calibration {preset}" if preset else "a custom calibration"
    notes = [
        f"The fit started from {start}.",
        f"The mean error on these {result.measurements} measurements goes from "
        f"{result.error_before:.1%} to {result.error_after:.1%}.",
        *result.assumptions,
    ]
    undetermined = [name for name, parameter in result.parameters.items() if not parameter.determined]
    if undetermined:
        notes.append(
            f"The data cannot determine {', '.join(undetermined)}: other values would fit it as well. "
            "Measure at other loads, lengths or layouts before you trust the twin far from these."
        )
    return notes
