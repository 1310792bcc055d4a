"""`plan` and `advise` both run to their end, print the result, and write the files of what they recommend."""

from pathlib import Path

from controlplane.cli.bundle_output import BundleOutput
from controlplane.cli.output import ResultOutput
from controlplane.cli.simulations import PreparedRequest, run_to_end
from twin.analysis.run_size import with_trace_at
from twin.errors import InputError, validated
from twin.specs.scenario import Scenario


def run_and_write(
    request: PreparedRequest,
    server: str | None,
    as_json: bool,
    csv: Path | None,
    html: Path | None,
    out: Path | None,
) -> None:
    output = ResultOutput(as_json, csv, html, request.files)
    bundle = BundleOutput(out, [csv, html]) if out else None
    result = run_to_end(request, server)
    output.write(result)
    if bundle is None:
        return
    choice = next((choice for choice in result.choices if choice.is_recommended), None)
    if choice is None:
        raise InputError(f"--out {out}: nothing meets the goal, so there is nothing to deploy")
    scenario = validated(Scenario, choice.scenario, choice.label)
    if server and request.traces:  # A server knows the trace only by its name.
        scenario = with_trace_at(scenario, str(request.traces[0]))
    bundle.write(scenario, scenario.cluster.model.preset or "")
