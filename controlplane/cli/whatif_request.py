"""The request of `whatif run`, in which the starting point and the settings stay apart."""

from pathlib import Path
from typing import Any

from controlplane.cli.simulations import PreparedRequest, prepare, request_from
from twin.errors import InputError
from twin.io.files import inline_files
from twin.io.text import parse_setting
from twin.reporting.whatif_title import title_of
from twin.schema import brief, nested
from twin.specs.simulation_request import is_inside_swept


def prepare_whatif(
    scenario: str | None,
    cluster: str | None,
    trace: Path | None,
    settings: list[str],
    options: dict[str, Any],
    name: str,
) -> PreparedRequest:
    """Load and validate a what-if as `prepare` does, and title it by what it asks unless it has a name."""
    baseline = options["baseline"]
    # `prepare` would repeat a trace's own keys as settings, which a sweep of one of them contradicts.
    prepared = prepare(scenario, cluster, trace, settings, options | {"vary": {}})
    typed = dict(parse_setting(setting) for setting in settings)
    body = prepared.body | {"vary": options["vary"], "set": typed}
    title = title_of(request_from(body), trace.name if trace else None, scenario)

    if scenario and settings:
        names_files = any(inline_files(nested(*parse_setting(each)), Path()) for each in settings)
        start = _starting_point(scenario, trace, prepared) if baseline or not names_files else None
        if start is not None:
            body["scenario"] = start
            body["set"] = dict(map(_with_files_read, settings))
        elif baseline:
            raise InputError(
                "--baseline needs a scenario that runs without --set, and on the same trace; "
                "put those settings into the scenario's file"
            )
        else:  # The settings are already in the scenario.
            body["set"] = {key: value for key, value in typed.items() if is_inside_swept(key, body["vary"])}
    body["name"] = name or title
    return prepared._replace(request=request_from(body), body=body)


def _starting_point(scenario: str, trace: Path | None, changed: PreparedRequest) -> Any:
    """Return the scenario without the settings, or None if it needs them or they change its traces."""
    try:
        start = prepare(scenario, None, trace, [], {})
    except InputError:
        return None
    return start.body["scenario"] if start.traces == changed.traces else None


def _with_files_read(setting: str) -> tuple[str, Any]:
    """Return a setting's key and value. A value that names a file becomes what the file holds."""
    key, value = parse_setting(setting)
    change: Any = nested(key, value)
    inline_files(change, Path())
    for part in key.split("."):
        change = change[part]
    return key, _as_json(change)


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    return brief(value)
