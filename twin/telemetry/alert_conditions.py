"""What is wrong with a cluster at this moment. A trouble that lasts becomes an alert."""

from twin.specs.sample import DECODE_READS, READ_ENDS
from twin.specs.workload import Slo
from twin.telemetry.cluster_state import EVIDENCE_S, ClusterState
from twin.units import seconds


def troubles(watch: ClusterState, slo: Slo, now: float) -> dict[tuple[str, str], str]:
    """A summary for each kind and subject."""
    found = {
        ("stale_agent", name): f"The agent {name} has stopped reporting."
        for name, source in watch.sources.items()
        if source.is_stale(now)
    }
    if why := watch.failure(DECODE_READS, now):
        found["path", "decode"] = (
            f"Prefill reads for itself again, since the second path does not deliver: {why}."
        )
    if why := watch.failure(READ_ENDS, now):
        found["path", "read-ends"] = (
            f"The gateway cannot learn when reads end, so the switches that depend on that are off: {why}."
        )
    figures = watch.figures(now, EVIDENCE_S)
    # Without a router's figure, prefill's leg is a lower bound.
    ttft = (
        ("TTFT", figures.ttft_s)
        if figures.ttft_s
        else ("TTFT on prefill alone", figures.first_token_s.prefill)
    )
    for subject, (label, latency), limit_s in (
        ("ttft", ttft, slo.ttft_s),
        ("tpot", ("TPOT", figures.tpot_s), slo.tpot_s),
    ):
        if latency and (value_s := getattr(latency, slo.statistic)) > limit_s:
            found["slo", subject] = (
                f"The {slo.statistic} {label} is {seconds(value_s)}, over the SLO of {seconds(limit_s)}."
            )
    if (diagnosis := watch.diagnosis(now)).cause not in ("none", "unknown"):
        found["diagnosis", diagnosis.cause] = f"{diagnosis.summary} {diagnosis.next_step}"
    return found
