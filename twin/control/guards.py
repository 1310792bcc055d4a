"""Whether a cluster has got worse, as its SLO sees it."""

from twin.specs.sample import Message
from twin.specs.workload import Slo
from twin.telemetry.figures import Figures
from twin.units import seconds

WORSE = 1.1


class SloMetrics(Message):
    """Latencies are by the SLO's statistic."""

    ttft_s: float | None
    tpot_s: float | None
    requests_per_s: float | None
    waiting: float


def standing_of(figures: Figures, slo: Slo) -> SloMetrics:
    ttft, tpot = figures.ttft_s or figures.first_token_s.prefill, figures.tpot_s
    return SloMetrics(
        ttft_s=ttft and getattr(ttft, slo.statistic),
        tpot_s=tpot and getattr(tpot, slo.statistic),
        requests_per_s=figures.requests_per_s,
        waiting=(figures.waiting.prefill or 0) + (figures.waiting.decode or 0) + (figures.queued or 0),
    )


def worsening(before: SloMetrics, after: SloMetrics, slo: Slo) -> str | None:
    """A latency that is over its limit and a tenth higher than it was; or a stall, which shows no latency."""
    for key, name in ("ttft_s", "TTFT"), ("tpot_s", "TPOT"):
        old, new, limit_s = (getattr(each, key) for each in (before, after, slo))
        if new is not None and new > max(limit_s, WORSE * (old or 0)):
            return (
                f"the {slo.statistic} {name} went from {seconds(old)} to {seconds(new)}, "
                f"over the SLO of {seconds(limit_s)}"
            )
    old, new = before.requests_per_s, after.requests_per_s
    if old and new is not None and new < old / 2 and after.waiting > 2 * before.waiting + 10:
        return f"requests fell from {old:.3g} to {new:.3g} a second, while {after.waiting:.0f} wait"
    return None
