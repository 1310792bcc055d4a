"""Commands that ask the twin, and need no server."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import twin
from controlplane.cli.output import Json, print_json, progress_bar
from twin.errors import InputError
from twin.io.console import require_writable

if TYPE_CHECKING:
    from twin.simulator.results.result import Result

ScenarioName = Annotated[str, Argument(help="A YAML or JSON file, or a built-in name such as paper-660b.")]
Trace = Annotated[Path | None, Option(help="Play this trace file or folder in place of the workload.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a dotted key.")]


class KvDtype(StrEnum):
    bf16 = "bf16"
    fp8 = "fp8"
    mixed = "mixed"


def simulate(
    scenario: ScenarioName,
    trace: Trace = None,
    policy: Annotated[str | None, Option(help="A preset, in place of the scenario's policy.")] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """Play a workload on a simulated cluster."""
    results = _simulate_each(scenario, trace, [policy], settings)
    if as_json:
        print_json(results[0].model_dump())
    else:
        _show(scenario, results)


def compare(
    scenario: ScenarioName,
    policies: Annotated[list[str], Option("--policy", help="Repeat it; the first is the baseline.")],
    trace: Trace = None,
    settings: Settings = None,
    as_json: Json = False,
    html: Annotated[Path | None, Option(help="Also write a self-contained report here.")] = None,
) -> None:
    """Play one workload under several policies."""
    require_writable("--html", html)
    results = _simulate_each(scenario, trace, list(policies), settings)
    if as_json:
        print_json([result.model_dump() for result in results])
    else:
        _show(scenario, results)
    if html:
        from twin.reporting.result_report import html_report

        html.write_text(html_report(scenario, results), encoding="utf-8")


def estimate(
    points: Annotated[Path, Option(help="A CSV file with one operating point a row.")], as_json: Json = False
) -> None:
    """Estimate steady-state latency and throughput in closed form."""
    from twin.analysis.estimate import serving
    from twin.analysis.estimate.points import read_points

    estimates = [serving.estimate(point) for point in read_points(points)]
    if not estimates:
        raise InputError(f"{points} has no rows below its header")
    if as_json:
        print_json([asdict(each) for each in estimates])
    else:
        from controlplane.cli.tables import show_estimates

        show_estimates(estimates)
    if all(each.refused for each in estimates):
        raise InputError(f"{points}: {estimates[0].id}: {estimates[0].refused}")


def model(
    name: Annotated[str, Argument(help="A catalog name, or a Hugging Face config.json.")],
    kv_dtype: Annotated[KvDtype, Option(case_sensitive=False)] = KvDtype.bf16,
    as_json: Json = False,
) -> None:
    """Show a model's parameters and cache sizes."""
    found = twin.load_model(name)
    figures = {
        "layers": found.layers,
        "parameters": found.parameters,
        "active_parameters": found.active_parameters,
        "kv_bytes_per_token": found.kv_bytes_per_token(kv_dtype.value),
        "state_bytes_per_sequence": found.state_bytes_per_sequence(kv_dtype.value),
    }
    if as_json:
        print_json(figures | {"kv_dtype": kv_dtype, "dimensions": found.model_dump(exclude_none=True)})
    else:
        print(f"{name}: {' + '.join(sorted({a.type for a in found.attention}))} attention, {kv_dtype} KV")
        for key, value in figures.items():
            print(f"  {key.replace('_', ' '):<26}{value:>20,}")


def _simulate_each(
    name: str, trace: Path | None, policies: list[str | None], settings: list[str] | None
) -> list["Result"]:
    scenarios = [twin.load_scenario(name, trace, policy, settings or ()) for policy in policies]
    results = []
    for scenario in scenarios:
        with progress_bar(scenario.policy.preset) as progress:
            results.append(twin.simulate(scenario, progress))
    return results


def _show(scenario: str, results: list["Result"]) -> None:
    from controlplane.cli.tables import show_results

    show_results(scenario, results)
