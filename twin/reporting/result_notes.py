"""The sentences that go under the table of `simulate` and `compare`."""

from collections.abc import Iterator, Sequence

from twin.analysis.metrics import has_store
from twin.reporting.overlap import overlap_notes
from twin.reporting.remarks import merged_remarks, merged_warnings
from twin.simulator.results.result import Result
from twin.units import seconds

RETENTION_NOTE = (
    "KV retention needs decode engines that keep a finished turn's KV and send it to prefill. Twinpath's "
    "vLLM connector does that from DRAM (keep_in: dram), and can also split one read between prefill and "
    "decode. Retention in HBM needs vLLM's bidirectional NIXL, which Twinpath's gateway does not use."
)
HEADROOM_NOTE = (
    "Time in use does not say how much more load fits, since batches grow with the load. The rough "
    "ceiling starts from the run's busy part, not from its mean rate. It assumes the same hit rate, and "
    "leaves out queueing and the limit on TTFT; a what-if's capacity search takes those in."
)


def notes(results: list[Result], labels: Sequence[str] = ()) -> list[str]:
    """Return the notes, the most important first. By default a result's label is its policy."""
    labels = labels or [result.policy for result in results]
    baseline = results[0]
    lines = []
    if len({result.requests.completed for result in results}) > 1:
        lines.append("The runs complete different requests, so their figures cannot be compared one for one.")
    if baseline.jct_set_by != "cluster":
        # A steady population counts as arrivals too, though all that its user set was a duration.
        cause = "duration or arrival times" if baseline.jct_set_by == "arrivals" else baseline.jct_set_by
        lines.append(
            f"The job completion time is set by the workload's {cause}, not by the cluster, "
            "so judge by latency."
        )
    lines += merged_remarks(labels, [list(_rejections(result)) for result in results])
    lines += merged_remarks(labels, [list(overlap_notes(result, after_warm_up=False)) for result in results])
    lines += merged_warnings(labels, [result.warnings for result in results])
    lines += merged_remarks(labels, [[slo_note(result)] for result in results])
    if any(result.headroom for result in results):
        lines.append(HEADROOM_NOTE)
    if any(result.kept_bytes for result in results):
        lines.append(RETENTION_NOTE)
    lines += _storage_notes(results, labels)
    lines += merged_remarks(labels, [list(_calibration_note(result)) for result in results])
    return lines


def slo_note(result: Result) -> str:
    if result.classes:
        return (
            "Each class is judged by its own SLO on the time to first token (TTFT) and the time per output "
            "token (TPOT), and the run meets the SLO if every class does. A single request is within the SLO "
            "if it keeps to both of its class's limits."
        )
    slo = result.slo
    return (
        f"The SLO is a {slo.statistic} time to first token (TTFT) of at most {seconds(slo.ttft_s)}, "
        f"and a {slo.statistic} time per output token (TPOT) of at most {seconds(slo.tpot_s)}. "
        "A single request is within the SLO if it keeps to both limits."
    )


def _rejections(result: Result) -> Iterator[str]:
    for reason, count in result.requests.rejected_because.items():
        requests = "1 request was" if count == 1 else f"{count:,} requests were"
        yield f"{requests} rejected: {reason}."


def _calibration_note(result: Result) -> Iterator[str]:
    trust = result.trust
    if trust.fitted_to:
        parameters = f"The cost model's parameters (from the calibration {trust.calibration})"
        yield f"{parameters} are fitted to {trust.fitted_to}."


def _storage_notes(results: list[Result], labels: Sequence[str]) -> list[str]:
    """Return the notes on reading storage, for the clusters that have a store."""
    lines = []
    if any(sum(result.read_bytes.values()) for result in results):
        lines += merged_remarks(labels, [list(_pd_ratio_note(result)) for result in results])
    intensities = [result.bounds.gb_per_pflop for result in results if has_store(result)]
    if intensities and intensities[0]:
        lines.append(
            f"This workload loads {intensities[0]:,.1f} GB of cached KV for each PFLOP of "
            "prefill compute. The higher that ratio, the sooner storage bandwidth becomes the bottleneck."
        )
    return lines


def _pd_ratio_note(result: Result) -> Iterator[str]:
    if not (result.bounds.pd_ratio and has_store(result)):
        return
    ratio = f"The ratio of prefill nodes to decode nodes (P/D) is {result.bounds.pd_ratio:.2f}."
    if result.bounds.bottleneck_free_pd_range is None:
        yield (
            f"{ratio} On this hardware there is no ratio at which every node can read storage at full "
            "speed, because the compute NICs or DRAM would saturate first."
        )
        return
    lowest, highest = result.bounds.bottleneck_free_pd_range
    yield (
        f"{ratio} At a ratio from {lowest:.2f} to {highest:.2f}, every node can read storage at full speed. "
        "Outside that range, the compute NICs or DRAM would saturate first."
    )
