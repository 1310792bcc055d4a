"""The `cache` command. It imports the twin only when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

from typer import Argument, Option

from controlplane.cli.output import CsvOption, HtmlOption, JsonOption, print_json, progress_bar
from controlplane.cli.predict import KvDtypeChoice
from controlplane.cli.scenario_options import SettingsOption, TraceOption
from twin.errors import InputError, labelled, validated
from twin.io.console import require_writable
from twin.io.output_files import write_output

if TYPE_CHECKING:
    from twin.analysis.cache_curve.curve import CachedWorkload
    from twin.analysis.cache_curve.result import CacheCurve
    from twin.specs.scenario import Scenario

_FLAGS_OF_OPTIONS = {
    "capacities_gb": "--capacity-gb",
    "requests_per_s": "--requests-per-s",
    "ttft_s": "--ttft-s",
    "tpot_s": "--tpot-s",
}
_FLAGS_OF_PACE = {"workload.rate": "--rate", "workload.max_think_s": "--max-think-s"}


class _Subject(NamedTuple):
    loaded: "Scenario | CachedWorkload"
    name: str
    files: list[Path]
    """These files were read, and no output may overwrite them."""


def cache(
    scenario: Annotated[
        str | None, Argument(help="A scenario, which gives the model and the workload, and today's sizes.")
    ] = None,
    trace: TraceOption = None,
    model: Annotated[
        str | None, Option(help="A model's name in the catalog, or a Hugging Face config.json.")
    ] = None,
    kv_dtype: Annotated[
        KvDtypeChoice | None,
        Option(case_sensitive=False, help="The data type of the KV cache: the scenario's, or else bf16."),
    ] = None,
    capacity_gb: Annotated[
        list[float] | None, Option(help="A size to add to the curve. Repeat it to add several.")
    ] = None,
    requests_per_s: Annotated[
        float | None, Option(help="Keep up this request rate without end, in place of the workload's pace.")
    ] = None,
    rate: Annotated[
        float | None, Option(help="Start this many trajectories a second, if they have no times.")
    ] = None,
    max_think_s: Annotated[float | None, Option(help="Cut each wait between turns to this long.")] = None,
    ttft_s: Annotated[float | None, Option(help="An answer begins after this long, by default 2 s.")] = None,
    tpot_s: Annotated[
        float | None, Option(help="Each token of an answer takes this long, by default 0.025 s.")
    ] = None,
    settings: SettingsOption = None,
    as_json: JsonOption = False,
    csv: CsvOption = None,
    html: HtmlOption = None,
) -> None:
    """Show the hit rate against the size of a prefix cache, and the bandwidth that each size needs.

    Give --trace and --model, or a scenario.
    """
    from twin.analysis.cache_curve.curve import cache_curve
    from twin.specs.cache_sizing import CacheOptions

    asked = {
        "capacities_gb": capacity_gb or [],
        "requests_per_s": requests_per_s,
        "ttft_s": ttft_s,
        "tpot_s": tpot_s,
    }
    with labelled(_FLAGS_OF_OPTIONS):
        options = validated(CacheOptions, asked)
    pace = {"workload.rate": rate, "workload.max_think_s": max_think_s}
    given_pace = {key: value for key, value in pace.items() if value is not None}
    changes = [*(settings or []), *(f"{key}={value}" for key, value in given_pace.items())]
    if scenario is not None and kv_dtype:
        changes.append(f"cluster.kv_dtype={kv_dtype}")
    _refuse_overruled_changes(changes, has_request_rate=requests_per_s is not None)
    with labelled({key: _FLAGS_OF_PACE[key] for key in given_pace}):
        if scenario is None:
            subject = _load_trace_and_model(trace, model, kv_dtype or KvDtypeChoice.BF16, changes)
        else:
            subject = _load_scenario(scenario, trace, model, changes)
    require_writable({"--csv": csv, "--html": html}, subject.files)

    with progress_bar("cache curve") as progress:
        curve = cache_curve(subject.loaded, options, progress)
    if as_json:
        print_json(curve.model_dump(mode="json"))
    else:
        _show(curve, subject.name)
    _write_files(curve, subject.name, csv, html)


def _refuse_overruled_changes(changes: list[str], has_request_rate: bool) -> None:
    from twin.io.text import parse_setting
    from twin.specs.workload import PACE_KEYS

    keys = [key for key, _ in map(parse_setting, changes)]
    for key in keys:
        if keys.count(key) > 1:
            raise InputError(f"{key} is given twice, by --set or by its own option; give it once")
        if has_request_rate and key.removeprefix("workload.") in PACE_KEYS:
            raise InputError(f"--requests-per-s sets the pace, so {key} has no effect; give only one of them")


def _load_scenario(name: str, trace: Path | None, model: str | None, changes: list[str]) -> _Subject:
    from twin.io.files import load_scenario_with_files

    if model is not None:
        raise InputError("the scenario names the model; remove --model, or use --set cluster.model=NAME")
    scenario, files = load_scenario_with_files(name, trace, settings=changes)
    return _Subject(scenario, f"Prefix cache for {Path(name).name}", files)


def _load_trace_and_model(
    trace: Path | None, model: str | None, kv_dtype: KvDtypeChoice, changes: list[str]
) -> _Subject:
    from twin.analysis.cache_curve.curve import CachedWorkload
    from twin.io.checkpoints import checkpoint_files
    from twin.io.files import load_model
    from twin.io.records import trace_files
    from twin.io.text import parse_setting
    from twin.schema import with_settings
    from twin.specs.workload import Workload

    if trace is None or model is None:
        raise InputError("give --trace and --model, or a scenario")
    settings = dict(map(parse_setting, changes))
    for key in settings:
        if not key.startswith("workload.") or key == "workload.trace":
            raise InputError(
                f"with no scenario, --set takes only keys such as workload.time_scale, not {key}"
            )
    data = with_settings({"workload": {"trace": str(trace)}}, settings)
    with labelled({key.removeprefix("workload."): key for key in settings}):
        workload = validated(Workload, data["workload"])
    workload.require_source()
    cached = CachedWorkload(workload, load_model(model), kv_dtype.value)
    model_files = checkpoint_files(Path(model)) if Path(model).exists() else []
    name = f"Prefix cache for {trace.name} on {Path(model).name}"
    return _Subject(cached, name, [*trace_files(trace), *model_files])


def _show(curve: "CacheCurve", name: str) -> None:
    from controlplane.cli.tables import show_table
    from twin.reporting.cache_charts import text_plot
    from twin.reporting.cache_tables import cache_notes, cache_table, cache_verdict

    print(cache_verdict(curve), end="\n\n")
    if plot := text_plot(curve):
        print(plot, end="\n\n")
    show_table(f"{name}, simulated", cache_table(curve), cache_notes(curve))


def _write_files(curve: "CacheCurve", name: str, csv: Path | None, html: Path | None) -> None:
    if csv:
        from twin.reporting.cache_tables import cache_records
        from twin.reporting.csv_text import csv_text

        write_output(csv, csv_text(cache_records(curve)))
    if html:
        from twin.reporting.cache_report import cache_report

        write_output(html, cache_report(curve, name))
