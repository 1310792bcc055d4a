"""The twin's commands that need no server. They import the twin only when they run, so `--help` is quick."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import twin
from controlplane.cli.output import CsvOption, HtmlOption, JsonOption, print_json, progress_bar
from controlplane.cli.point_options import (
    CellsOption,
    FrameworkOption,
    GpuOption,
    GpusOption,
    ModelOption,
    TpOption,
    given_cells,
)
from controlplane.cli.scenario_options import ScenarioArgument, ScenariosArgument, SettingsOption, TraceOption
from twin.errors import InputError
from twin.io.console import require_distinct, require_writable
from twin.io.output_files import write_output
from twin.io.terminal import say, warn

if TYPE_CHECKING:
    from twin.reporting.comparison import Comparison
    from twin.simulator.results.result import Result
    from twin.specs.scenario import Scenario


class KvDtypeChoice(StrEnum):
    BF16 = "bf16"
    FP8 = "fp8"
    FP32 = "fp32"
    MIXED = "mixed"


def simulate(
    scenario: ScenarioArgument,
    trace: TraceOption = None,
    policy: Annotated[
        str | None, Option(help="Use this policy preset, such as dualpath, in place of the scenario's.")
    ] = None,
    settings: SettingsOption = None,
    reference: Annotated[
        bool,
        Option(
            "--reference",
            help="Run the SimPy reference model, which is slow but follows every layer and step.",
        ),
    ] = False,
    timeline: Annotated[
        Path | None, Option(help="With --reference, also write a timeline to this JSON file, for Perfetto.")
    ] = None,
    as_json: JsonOption = False,
    csv: CsvOption = None,
    html: HtmlOption = None,
) -> None:
    """Run a workload on a simulated cluster, and show its throughput, latency and bottleneck."""
    from twin.io.files import load_scenario_with_files

    if timeline and not reference:
        raise InputError("only the reference model can write a timeline; add --reference")
    loaded, files = load_scenario_with_files(scenario, trace, policy, settings or ())
    require_distinct({"--timeline": timeline, "--csv": csv, "--html": html}, files)
    require_writable({"--csv": csv, "--html": html}, files)
    _warn_of_idle_settings(settings or [], [loaded])
    result = _run_reference_model(loaded, timeline) if reference else _run_simulator(loaded)
    if as_json:
        print_json(result.model_dump())
    if csv or html or not as_json:
        from twin.reporting.comparison import ComparedRun, Comparison

        comparison = Comparison([ComparedRun(scenario, loaded, result)])
        if not as_json:
            _show(comparison)
        _write_files(comparison, csv, html)
    if timeline:
        warn(f"Wrote the timeline to {timeline}. Open it at https://ui.perfetto.dev.")


def compare(
    scenarios: ScenariosArgument,
    policies: Annotated[
        list[str] | None,
        Option(
            "--policy",
            help="A policy preset. Repeat it for each policy; the first is the baseline. "
            "Without it, each scenario has its own.",
        ),
    ] = None,
    same_workload: Annotated[
        bool,
        Option("--same-workload", help="Give every scenario the first one's workload, SLO and seed."),
    ] = False,
    trace: TraceOption = None,
    settings: SettingsOption = None,
    as_json: JsonOption = False,
    csv: CsvOption = None,
    html: HtmlOption = None,
) -> None:
    """Simulate several scenarios, or one under several policies, and show the results side by side."""
    from twin.io.compared import load_compared
    from twin.reporting.comparison import ComparedRun, Comparison

    if len(scenarios) == 1 and not policies:
        raise InputError("there is nothing to compare; give a second scenario, or --policy for each policy")
    if len(scenarios) == 1 and same_workload:
        raise InputError("--same-workload needs a second scenario, to play the first one's workload on")
    # Everything is loaded first, so that a mistyped name is refused before any run.
    loaded = load_compared(scenarios, policies or [], trace, settings or [], same_workload)
    require_writable({"--csv": csv, "--html": html}, [file for each in loaded for file in each.files])
    _warn_of_idle_settings(settings or [], [each.scenario for each in loaded])
    runs = []
    for each in loaded:
        try:
            runs.append(ComparedRun(each.name, each.scenario, _run_simulator(each.scenario)))
        except InputError as error:
            raise InputError(f"{each.name}: {error}" if len(scenarios) > 1 else str(error)) from None
    comparison = Comparison(runs)
    if not as_json:
        _show(comparison)
    elif comparison.has_several_scenarios:
        print_json(
            [{"scenario": run.name, "gpus": run.outline.gpus} | run.result.model_dump() for run in runs]
        )
    else:
        print_json([run.result.model_dump() for run in runs])
    _write_files(comparison, csv, html)


def estimate(
    points: Annotated[Path, Option(help="A CSV file with one operating point in each row.")],
    model: ModelOption = None,
    gpu: GpuOption = None,
    framework: FrameworkOption = None,
    tp: TpOption = None,
    gpus: GpusOption = None,
    settings: CellsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Estimate steady-state latency and throughput with formulas, without simulating."""
    from twin.analysis.estimate.points import read_points
    from twin.analysis.estimate.table import estimate_all

    given = given_cells(settings, model=model, gpu=gpu, framework=framework, attn_tp=tp, num_gpus=gpus)
    try:
        estimates = estimate_all(read_points(points, given))
    except InputError:
        from twin.analysis.calibration.benchmark_files import holds_results

        if holds_results(points):
            raise InputError(
                f"{points} holds a load generator's results, which `twinpath calibrate --points` reads; "
                "`estimate` takes a table with the columns id, model, gpu, isl, osl and concurrency"
            ) from None
        raise
    if not estimates:
        raise InputError(f"{points} has no rows below its header")
    if as_json:
        print_json([asdict(each) for each in estimates])
    else:
        from controlplane.cli.tables import show_estimates

        show_estimates(estimates)
    if all(each.refused for each in estimates):
        first = estimates[0]
        raise InputError(f"{points}: {first.id}: {first.refused}")


def model(
    name: Annotated[str, Argument(help="A model's name in the catalog, or a Hugging Face config.json.")],
    kv_dtype: Annotated[
        KvDtypeChoice, Option(case_sensitive=False, help="The data type of the KV cache.")
    ] = KvDtypeChoice.BF16,
    as_json: JsonOption = False,
) -> None:
    """Show a model's numbers of parameters, and the sizes of its weights and its KV cache."""
    loaded = twin.load_model(name)
    kv_bytes = loaded.kv_bytes_per_token(kv_dtype.value)
    state_bytes = loaded.state_bytes_per_sequence(kv_dtype.value)
    layers = loaded.listed_layers or loaded.layers
    warnings = loaded.warnings_with(kv_dtype.value)
    if as_json:
        print_json(
            {
                "layers": layers,
                "parameters": loaded.parameters,
                "active_parameters": loaded.active_parameters,
                "weight_bytes": loaded.weight_bytes,
                "precision": loaded.precision,
                "kv_bytes_per_token": kv_bytes,
                "state_bytes_per_sequence": state_bytes,
                "kv_dtype": kv_dtype,
                "warnings": warnings,
                "dimensions": loaded.model_dump(exclude_none=True),
            }
        )
        return

    attention_types = sorted({attention.type for attention in loaded.attention})
    formats = f"weights in {loaded.precision} and a KV cache in {kv_dtype}"
    say(f"{name}: {' + '.join(attention_types)} attention, with {formats}")
    rows = {
        "layers": layers,
        "parameters": loaded.parameters,
        "parameters active for each token": loaded.active_parameters,
        "weights (bytes)": loaded.weight_bytes,
        "KV cache per token (bytes)": kv_bytes,
        "fixed state per sequence (bytes)": state_bytes,
    }
    for label, value in rows.items():
        say(f"  {label:<34}{value:>20,}")
    for warning in warnings:
        say(f"Warning: {warning}")


def _warn_of_idle_settings(settings: list[str], scenarios: "list[Scenario]") -> None:
    """Such a setting is not refused, since a script may pass the same settings under each policy in turn."""
    from twin.io.text import parse_setting
    from twin.specs.idle_keys import idle_in_all

    changes = dict(parse_setting(setting) for setting in settings)
    for key, reason in idle_in_all(scenarios).items():
        if key in changes:
            warn(f"Warning: --set {key} has no effect, since {reason}.")


def _run_simulator(scenario: "Scenario") -> "Result":
    from controlplane.cli.local_size import check_size
    from twin.analysis.refusals import require_trace_follows_its_settings

    require_trace_follows_its_settings(scenario)
    check_size([scenario])
    with progress_bar(scenario.policy.preset) as progress:
        return twin.simulate(scenario, progress)


def _run_reference_model(scenario: "Scenario", timeline: Path | None) -> "Result":
    from twin.analysis.refusals import require_trace_follows_its_settings
    from twin.simulator.reference.run import simulate_reference

    require_trace_follows_its_settings(scenario)
    with progress_bar("reference model") as progress:
        return simulate_reference(scenario, progress, timeline)


def _show(comparison: "Comparison") -> None:
    from controlplane.cli.tables import show_comparison

    show_comparison(comparison)


def _write_files(comparison: "Comparison", csv: Path | None, html: Path | None) -> None:
    if csv:
        from twin.reporting.comparison_csv import comparison_csv

        write_output(csv, comparison_csv(comparison))
    if html:
        from twin.reporting.result_report import html_report

        write_output(html, html_report(comparison))
