import numpy as np
import pytest

from tests.support import scenario_of
from twin.specs.definition import Definition
from twin.specs.policy import Switches
from twin.specs.sample import EngineSample, Histogram, InstanceSample, NicSample, NodeSample, Sample
from twin.telemetry.differences import differences
from twin.telemetry.histograms import histogram_of
from twin.telemetry.replan import Orders, replan
from twin.telemetry.watch import Watch


def watching(*instances, interval_s=10):
    watch = Watch()
    for instance in instances:
        sample = Sample(boot_id="b", sequence=1, taken_at=100, interval_s=interval_s, instances=[instance])
        watch.add(instance.name, sample, 100)
    return watch


def instance(name, role, **figures):
    return InstanceSample(name=name, role=role, engines=[EngineSample(**figures)])


def test_percentiles_come_from_merged_histograms_whatever_their_edges():
    quick = np.random.default_rng(0).uniform(0.01, 0.02, 9700).tolist()
    slow = Histogram(bins=[(0.5, 1.1, 300)], sum_s=240)
    watch = watching(instance("a", "decode", tpot=histogram_of(quick)), instance("b", "decode", tpot=slow))
    tpot = watch.status(100).tpot_s
    assert (tpot.mean, tpot.p50, tpot.p99) == pytest.approx(((sum(quick) + 240) / 1e4, 0.0152, 0.9), rel=0.02)


def test_legs_stay_apart_and_decode_s_hits_are_not_the_cluster_s():
    def leg(role, seconds, hits):
        return instance(
            role, role, first_token=histogram_of([seconds]), prompt_tokens_per_s=100, hit_tokens_per_s=hits
        )

    status = watching(leg("prefill", 2, {"storage": 60}), leg("decode", 0.5, {"unknown": 100})).status(100)
    assert (status.first_token_s.prefill.mean, status.first_token_s.decode.mean) == pytest.approx((2, 0.5))
    assert (status.ttft_s, status.hit_rate_by_tier) == (None, {"storage": 0.6})


def test_a_plan_changes_with_the_policy_or_a_real_drift_and_not_with_noise_or_silence():
    cluster = scenario_of().cluster

    def plan(old, appended=None, revision=1):
        figures = {
            "requests_per_s": 10,
            "prompt_tokens_per_s": 3e5,
            "hit_tokens_per_s": {"storage": 3e5 - 10 * (appended or 0)},
        }
        watch = watching(instance("p", "prefill", **figures)) if appended else Watch()
        return replan(Orders(cluster, Switches(), revision), watch, 100, old)

    first = plan(None, 430)
    assert [plan(first), plan(first, 450)] == [None, None]
    assert plan(first, 4000).beta_tokens < first.beta_tokens / 2
    assert plan(first, revision=2).number == 2


def test_declared_and_found_topology_are_compared():
    declared = Definition.model_validate({"name": "c", "preset": "paper-27b"})
    declared = declared.model_copy(update=dict(declared.topology()))
    nics = [NicSample(**dict(nic)) for nic in declared.nodes[0].nics]
    nics[0].speed_bytes_per_s /= 2
    assert differences(
        declared, [NodeSample(name="prefill-0", role="prefill", nics=nics), NodeSample(name="x")]
    ) == [
        "decode-0: declared, but no agent reports it",
        "prefill-0: storage0 is declared at 400 Gb/s, found at 200",
        "x: found, but not declared",
    ]
