"""The command that fits a calibration."""

import time
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote

import orjson
from typer import Option

from controlplane.access.actors import COMMAND_LINE
from controlplane.cli.bootstrap import start_django
from controlplane.cli.output import Json, print_json, progress_bar
from controlplane.cli.remote import Server, call
from twin.errors import InputError, validated
from twin.io.console import require_writable

if TYPE_CHECKING:
    from twin.analysis.calibration.calibrate import Calibrated
    from twin.analysis.observation import Observation


def calibrate(
    cluster: Annotated[str | None, Option(help="Fit to this cluster's telemetry.")] = None,
    hours: Annotated[float, Option(min=0.02, max=72, help="How far back to look in it.")] = 1,
    points: Annotated[
        Path | None, Option(help="Or to a table as `estimate` takes, with measured columns.")
    ] = None,
    probe: Annotated[Path | None, Option(help="Or to the report of `twinpath-agent probe run`.")] = None,
    out: Annotated[Path | None, Option(help="Write the calibration here, for a scenario to name.")] = None,
    apply: Annotated[bool, Option("--apply", help="Give it to the cluster.")] = False,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Fit the twin's parameters to measurements, and say which of them the data cannot determine."""
    import yaml

    from twin.analysis.calibration.calibrate import TYPICAL_RUNS, from_benchmarks, from_telemetry
    from twin.analysis.estimate.points import REQUIRED_COLUMNS
    from twin.io.records import read_records

    require_writable("--out", out)
    if apply and not cluster:
        raise InputError("--apply needs --cluster")
    if points and probe:
        raise InputError("give --points or --probe, not both")
    if probe:
        found = _from_probe(probe, cluster, server)
    elif points:
        found = from_benchmarks(read_records(points, [REQUIRED_COLUMNS]), str(points))
    elif cluster:
        observations, runs = _observations(cluster, time.time() - 3600 * hours, server), count(1)
        with progress_bar("fitting") as progress:
            found = from_telemetry(
                observations, lambda: progress(next(runs) / TYPICAL_RUNS / len(observations))
            )
    else:
        raise InputError("give --cluster, --points or --probe")
    if out:
        out.write_text(yaml.safe_dump(found.calibration, sort_keys=False), encoding="utf-8")
    if as_json:
        print_json(found.model_dump())
    else:
        _show(found)
    if apply and cluster:
        _apply(cluster, found.calibration, server)


def _from_probe(path: Path, cluster: str | None, server: str | None) -> "Calibrated":
    """It starts from the cluster's calibration, or else from the one that the probe was run with."""
    from twin.analysis.calibration.probe import from_probe
    from twin.io.files import read_mapping
    from twin.specs.calibration import Calibration
    from twin.specs.probe import ProbeReport

    report = validated(ProbeReport, read_mapping(path), path)
    start = _declared(cluster, server)["cluster"]["calibration"] if cluster else report.calibration
    return from_probe(report, validated(Calibration, start, path))


def _observations(cluster: str, since: float, server: str | None) -> list["Observation"]:
    from twin.analysis.observation import Observation

    if server:
        found = call(server, f"{_route(cluster)}/observations?since={since}")["items"]
        return [Observation.model_validate(each) for each in found]
    start_django()
    from controlplane.predictions.services import for_calibration

    return for_calibration(COMMAND_LINE, cluster, since)


def _declared(name: str, server: str | None) -> dict[str, Any]:
    if server:
        document: dict[str, Any] = call(server, _route(name))
    else:
        start_django()
        from controlplane.clusters import rows, services

        document = rows.document(services.get(COMMAND_LINE, name))
    if not document["cluster"]:
        raise InputError(f"{name} takes no calibration until its model and sides are declared")
    return document


def _apply(name: str, calibration: dict[str, Any], server: str | None) -> None:
    document = _declared(name, server)
    document["cluster"]["calibration"] = calibration
    if server:
        call(server, _route(name), orjson.dumps(document), "PUT")
    else:
        from controlplane.clusters import services
        from twin.specs.definition import ClusterDefinition

        services.replace(COMMAND_LINE, name, ClusterDefinition.model_validate(document))


def _route(cluster: str) -> str:
    return f"clusters/{quote(cluster, safe='')}"


def _show(found: "Calibrated") -> None:
    from controlplane.cli.tables import show_table

    lines = [
        [name, f"{each.before:.3g}", f"{each.after:.3g}", "yes" if each.determined else "no"]
        for name, each in found.parameters.items()
    ]
    notes = [
        f"It starts from the calibration {found.calibration.get('preset') or 'given'}.",
        f"The mean error on these {found.measurements} measurements goes from "
        f"{found.error_before:.1%} to {found.error_after:.1%}.",
        *found.assumptions,
    ]
    if unknown := [name for name, each in found.parameters.items() if not each.determined]:
        notes.append(
            f"The data cannot determine {', '.join(unknown)}: other values would fit it as well. "
            "Measure at other loads, lengths or layouts before you trust the twin far from these."
        )
    show_table("calibration", [["parameter", "before", "after", "determined"], *lines], notes)
