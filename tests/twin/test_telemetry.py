from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import scenario_of
from twin.control.replan import PlanInputs, replan
from twin.simulator.live import LiveTwin
from twin.simulator.sampling import Sampler
from twin.specs.definition import ClusterDefinition
from twin.specs.policy import Switches
from twin.specs.sample import (
    ClassSample,
    EngineSample,
    Histogram,
    InstanceSample,
    NicSample,
    NodeSample,
    Sample,
)
from twin.specs.topology import lay_out
from twin.specs.workload import Slo
from twin.telemetry.aggregates import ClusterAggregate
from twin.telemetry.alert_conditions import active_conditions
from twin.telemetry.cluster_state import ClusterState
from twin.telemetry.differences import topology_differences
from twin.telemetry.histograms import histogram_of
from twin.telemetry.sums import MAX_BINS


def state_after(*instances, interval_s=10):
    state = ClusterState()
    for instance in instances:
        sample = Sample(boot_id="b", sequence=1, taken_at=100, interval_s=interval_s, instances=[instance])
        state.add(instance.name, sample, 100)
    return state


def instance(name, role, **figures):
    return InstanceSample(name=name, role=role, engines=[EngineSample(**figures)])


def test_percentiles_come_from_merged_histograms_whatever_their_edges():
    quick = np.random.default_rng(0).uniform(0.01, 0.02, 9700).tolist()
    slow = Histogram(bins=[(0.5, 1.1, 300)], sum_s=240)
    state = state_after(instance("a", "decode", tpot=histogram_of(quick)), instance("b", "decode", tpot=slow))
    tpot = state.status(100).tpot_s
    assert (tpot.mean, tpot.p50, tpot.p99) == pytest.approx(((sum(quick) + 240) / 1e4, 0.0152, 0.9), rel=0.02)


def test_legs_stay_apart_and_decode_s_hits_are_not_the_cluster_s():
    def leg(role, seconds, hits):
        return instance(
            role, role, first_token=histogram_of([seconds]), prompt_tokens_per_s=100, hit_tokens_per_s=hits
        )

    status = state_after(leg("prefill", 2, {"storage": 60}), leg("decode", 0.5, {"unknown": 100})).status(100)
    assert (status.first_token_s.prefill.mean, status.first_token_s.decode.mean) == pytest.approx((2, 0.5))
    assert (status.ttft_s, status.hit_rate_by_tier) == (None, {"storage": 0.6})


@pytest.mark.parametrize("prefilled_tokens", [0, 1100, 8800])
def test_the_hit_rate_is_right_while_admission_runs_ahead_of_prefill_or_behind_it(prefilled_tokens):
    prefill = instance(
        "prefill",
        "prefill",
        prompt_tokens_per_s=prefilled_tokens,
        looked_up_tokens_per_s=2200,
        hit_tokens_per_s={"decode": 2048},
    )
    status = state_after(prefill).status(100)
    assert status.hit_rate == status.hit_rate_by_tier["decode"] == pytest.approx(1024 / 1100)


def test_a_plan_changes_with_the_policy_or_a_real_drift_and_not_with_noise_or_silence():
    cluster = scenario_of().cluster

    def plan(old, appended=None, revision=1):
        figures = {
            "requests_per_s": 10,
            "prompt_tokens_per_s": 3e5,
            "hit_tokens_per_s": {"storage": 3e5 - 10 * (appended or 0)},
        }
        state = state_after(instance("p", "prefill", **figures)) if appended else ClusterState()
        return replan(PlanInputs(cluster, Switches(), revision), state, 100, old)

    first = plan(None, 430)
    assert [plan(first), plan(first, 450)] == [None, None]
    assert plan(first, 4000).beta_tokens < first.beta_tokens / 2
    assert plan(first, revision=2).number == 2


def test_declared_and_found_topology_are_compared():
    declared = ClusterDefinition.model_validate({"name": "c", "preset": "paper-27b"})
    declared = declared.model_copy(update=dict(declared.topology()))
    nics = [NicSample(**dict(nic)) for nic in declared.nodes[0].nics]
    nics[0].speed_bytes_per_s /= 2
    assert topology_differences(
        declared, [NodeSample(name="prefill-0", role="prefill", nics=nics), NodeSample(name="x")]
    ) == [
        "decode-0: declared, but no agent reports it",
        "prefill-0: storage0 is declared at 400 Gb/s, found at 200 Gb/s",
        "x: found, but not declared",
    ]


figure = st.sampled_from([0, 5e-324, 1e-12, 1e-8, 0.5, 30, 1e18])
maybe = st.none() | figure
histograms = st.builds(Histogram, bins=st.lists(st.tuples(figure, maybe, figure), max_size=3), sum_s=figure)
engines = st.builds(
    EngineSample,
    **dict.fromkeys(("waiting", "loading", "running", "failed_transfers_per_s"), maybe),
    **dict.fromkeys(("preemptions_per_s", "generated_tokens_per_s"), maybe),
    kv_usage=st.sampled_from([None, 0, 0.5, 1]),
    kv_capacity_tokens=st.sampled_from([None, 0, 10**6]),
    **dict.fromkeys(("requests_per_s", "prompt_tokens_per_s"), figure),
    **dict.fromkeys(("tpot", "first_token"), histograms),
    hit_tokens_per_s=st.dictionaries(st.sampled_from(["storage", "hbm"]), figure, min_size=1),
    rank=st.integers(0, 3),
)
roles = st.sampled_from(["prefill", "decode", None])
nics = st.builds(
    NicSample, name=st.just("n"), role=st.just("storage"), speed_bytes_per_s=maybe, rx_bytes_per_s=figure
)
samples = st.builds(
    partial(Sample, boot_id="b", sequence=1, taken_at=100),
    interval_s=st.sampled_from([0.1, 1, 120]),
    classes=st.dictionaries(st.just("c"), st.builds(ClassSample, requests_per_s=maybe, ttft=histograms)),
    nodes=st.tuples(
        st.builds(NodeSample, name=st.just("n"), role=roles, nics=st.tuples(nics), read_queue_bytes=maybe)
    ),
    instances=st.tuples(
        st.builds(InstanceSample, name=st.just("i"), role=roles, engines=st.lists(engines, max_size=4))
    ),
)


@settings(max_examples=400)
@given(samples)
def test_no_valid_sample_can_stop_the_tick(sample):
    state = ClusterState()
    state.add("source", sample, 100)
    state = ClusterState.model_validate_json(state.model_dump_json())
    assert state.status(100).at == 100
    assert all(each.summary for each in active_conditions(state, Slo(), 100).values())
    assert replan(PlanInputs(scenario_of().cluster, Switches(), 1), state, 100, None).beta_tokens > 0


def test_an_agent_that_keeps_inventing_edges_does_not_grow_an_aggregate():
    total = ClusterAggregate()
    for number in range(100, 1000):
        part = ClusterAggregate()
        part.ttft_s.add_bins([(number / 1000, high, 1) for high in range(1, 11)])
        total.merge(part)
    assert len(total.ttft_s.counts) <= MAX_BINS
    assert sum(total.ttft_s.counts.values()) == 9000


@pytest.mark.parametrize("policy", ["basic", "stock", "dualpath"])
def test_drained_nodes_empty_and_fill_again(policy):
    scenario = scenario_of(
        policy=policy, cluster__prefill__nodes=2, cluster__decode__nodes=2, workload__agents=64
    )

    def busy(*drained):
        twin.follow(plan.model_copy(update={"avoid": drained}))
        sampler.advance(60, 1, 0)
        return [
            each.name
            for each in sampler.advance(10, 1, 0).instances
            if any(e.requests_per_s for e in each.engines)
        ]

    plan = replan(PlanInputs(scenario.cluster, scenario.policy.switches(), 1), ClusterState(), 0, None)
    twin = LiveTwin(scenario.cluster, lay_out(scenario.cluster), plan, scenario.workload)
    sampler = Sampler(twin, "boot")
    assert busy() == ["p0", "p1", "d0", "d1"]
    assert busy("prefill-0", "decode-1") == ["p1", "d0"]
    assert busy("prefill-1", "decode-0", "decode-1") == ["p0", "d0", "d1"]
