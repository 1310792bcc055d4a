"""With no router, a pair's TTFT goes from its engines' metrics to the status, the pages and the alerts."""

import pytest

from agents.collectors.dialects import NAMES
from agents.collectors.engine import EngineReader
from agents.collectors.series import Scrape, parse
from controlplane.clusters.models import Cluster
from controlplane.telemetry.services import status_of
from dashboard.cluster.tiles import whole_ttft_s
from tests.controlplane.test_colocated import POOL, apply
from twin.control.guards import SloMetrics, find_regression
from twin.specs.workload import Slo

STEP_S = 5
PAIR = {"model": "qwen2.5-32b", "prefill": POOL, "decode": POOL}


class Engine:
    """It serves ten requests a second, and records their TTFT only if it is given one."""

    def __init__(self, prefix, role):
        self.prefix = prefix
        self.role = role
        self.reader = EngineReader(STEP_S)
        self.counters = {}

    def instance(self, at, ttft_s):
        requests = 10 * STEP_S
        rises = {"num_requests_total": requests, "request_success_total": requests}
        if ttft_s:
            rises["time_to_first_token_seconds_sum"] = requests * ttft_s
            for edge in "1.0", "10.0", "+Inf":
                in_bucket = requests if ttft_s <= float(edge) else 0
                rises[f'time_to_first_token_seconds_bucket{{le="{edge}"}}'] = in_bucket
        self.counters = {name: self.counters.get(name, 0) + rise for name, rise in rises.items()}
        text = "".join(f"{self.prefix}:{name} {value}\n" for name, value in self.counters.items())
        engines = [each.model_dump() for each in self.reader.read(Scrape(at, parse(text, NAMES)))]
        return {"name": f"{self.role}-0", "role": self.role, "engines": engines}


@pytest.mark.parametrize(
    ("prefix", "slow_side", "other_side_s", "label", "shown_s"),
    [("sglang", "decode", None, "at the engines", 9), ("vllm", "prefill", 0.1, "on prefill alone", None)],
)
def test_a_slow_prefill_raises_the_alert_and_trips_a_guard(
    operator, agent, clock, prefix, slow_side, other_side_s, label, shown_s
):
    apply(operator, cluster=PAIR)
    cluster = Cluster.objects.get(name="c")
    host = agent()
    engines = [Engine(prefix, "prefill"), Engine(prefix, "decode")]

    def run(seconds, ttft_s):
        for _ in range(seconds // STEP_S):
            clock.now += STEP_S
            instances = [
                each.instance(clock.now, ttft_s if each.role == slow_side else other_side_s)
                for each in engines
            ]
            host.report(clock.now, interval_s=STEP_S, nodes=[], instances=instances)
            clock.tick(0)
        return status_of(cluster)

    before = run(15, 0.5)
    after = run(80, 9)
    assert (before.engine_ttft_s.mean, after.engine_ttft_s.mean) == pytest.approx((0.5, 9))
    assert after.requests_per_s == pytest.approx(10)
    summaries = [alert["summary"] for alert in operator.get("alerts")["items"]]
    assert any(f"TTFT {label} is 9" in summary for summary in summaries)
    regression = find_regression(SloMetrics.of(before, Slo()), SloMetrics.of(after, Slo()), Slo())
    assert "TTFT went from" in regression
    shown = whole_ttft_s(after, after.shape)
    assert (shown.mean if shown else None) == pytest.approx(shown_s)
