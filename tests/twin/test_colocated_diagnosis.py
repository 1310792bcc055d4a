"""Each limit of a colocated fleet is caused in the twin, which is then diagnosed, sized and predicted."""

import pytest

from twin.analysis.observation import observe, observe_declared_workload
from twin.analysis.prediction import predict
from twin.control.declaration import declaration_of
from twin.control.placement_preview import preview_placement
from twin.control.replan import PlanInputs, replan
from twin.control.scaling import ScalingInputs, advise
from twin.schema import with_settings
from twin.simulator.live import LiveTwin
from twin.simulator.sampling import Sampler
from twin.specs.definition import ClusterDefinition
from twin.specs.policy import Policy
from twin.specs.sample import Sample
from twin.telemetry.aggregates import ClusterAggregate
from twin.telemetry.cluster_state import DIAGNOSIS_WINDOW_S, ClusterState
from twin.telemetry.diagnosis import find_limit
from twin.telemetry.histograms import histogram_of

POOL = {"nodes": 1, "hardware": {"preset": "hgx-h200", "dram_cache_gb": 4000}, "tp": 2}
PAIR = {"cluster__prefill": POOL, "cluster__decode": POOL}
NO_OFFLOAD = {"cluster__colocated__hardware__dram_cache_gb": 0}
AGENTS = {"preset": "agent-32k", "tool_s": 10}
WARM_UP_S = 120
STOCK = Policy(preset="stock")


def two_classes(rollouts):
    people = {"name": "people", "priority": 1, "agents": 60, "slo": {"ttft_s": 2, "tpot_s": 0.03}}
    batch = {
        "name": "rollouts",
        "agents": rollouts,
        "generation_scale": 2,
        "slo": {"ttft_s": 60, "tpot_s": 0.2},
    }
    return {"classes": [AGENTS | people, AGENTS | batch]}


class Fleet:
    """A fleet has four colocated engines, and no store unless one is given."""

    def __init__(self, agents=100, workload=None, storage="none", policy=STOCK, **settings):
        cluster = {"model": "qwen2.5-32b", "colocated": POOL, "storage": storage}
        document = {"name": "c", "cluster": cluster, "workload": workload or AGENTS | {"agents": agents}}
        dotted = {key.replace("__", "."): value for key, value in settings.items()}
        self.definition = ClusterDefinition.model_validate(with_settings(document, dotted))
        self.cluster = self.definition.cluster
        self.state = ClusterState().declared_as(declaration_of(self.definition))
        self.plan = replan(PlanInputs(self.cluster, policy.switches(), 1), self.state, 0, None)
        self.twin = LiveTwin(self.cluster, self.definition.topology(), self.plan, self.definition.workload)
        self.sampler = Sampler(self.twin, "boot")
        self.sampler.advance(WARM_UP_S, 1, 0)
        self.total = ClusterAggregate()
        self.now = 0

    def diagnosis(self, seconds=20):
        for _ in range(seconds):
            self.now += 1
            self.total.merge(self.state.add("twin", self.sampler.advance(1, self.now, self.now), self.now))
        return self.state.diagnosis(self.now)

    def advice(self, policy=STOCK):
        self.diagnosis()
        inputs = ScalingInputs(
            self.cluster,
            policy,
            self.state.declaration.strictest_slo,
            self.definition.scaling,
            self.state.figures(self.now, DIAGNOSIS_WINDOW_S),
            find_limit(self.state.evidence(self.now)).cause,
            dict.fromkeys(self.cluster.pools, 4),
        )
        return advise(inputs, self.now, None)

    def placement(self, input_tokens, hit_tokens):
        return preview_placement(
            self.definition, self.plan, self.state.status(self.now), input_tokens, hit_tokens
        )


@pytest.mark.parametrize(
    ("cause", "settings"),
    [
        ("none", {}),
        ("colocated_hbm", {"agents": 300, "workload__generation_scale": 10}),
        ("token_budget", {"workload__append_scale": 12, "policy": Policy(preset="stock", batch_tokens=128)}),
        ("token_budget", {"agents": 150, "policy": Policy(preset="stock", batch_sequences=4)}),
        ("prompt_interference", {"agents": 130, "workload__append_scale": 20, "slo__tpot_s": 0.025}),
        ("decode_batch", {"workload__generation_scale": 10, "slo__tpot_s": 0.02}),
        ("prefix_cache", {"agents": 400, **NO_OFFLOAD}),
        (
            "prefix_cache",
            {
                "agents": 600,
                **PAIR,
                "cluster__colocated": "none",
                "cluster__prefill__hardware__dram_cache_gb": 0,
            },
        ),
        ("decode_hbm", {"agents": 600, **PAIR, "cluster__colocated": "none"}),
        ("uneven_load", {"agents": 600, **PAIR}),
        ("none", {"workload": two_classes(rollouts=5)}),
        ("lower_class", {"workload": two_classes(rollouts=400)}),
    ],
)
def test_the_limit_of_a_fleet_with_no_store(cause, settings):
    found = Fleet(**settings).diagnosis()
    assert found.cause == cause
    assert not any(word in found.model_dump_json().lower() for word in ("storage", "dualpath", "second path"))


def test_dram_offload_mends_what_was_called_a_small_cache():
    with_offload = Fleet(agents=400)
    assert with_offload.diagnosis().cause != "prefix_cache"
    assert with_offload.state.figures(with_offload.now, DIAGNOSIS_WINDOW_S).hit_rate > 0.9


@pytest.mark.parametrize(
    ("cause", "storage", "nic_gbps"), [("store", {"gb_per_s": 5}, 400), ("storage_nics", {}, 50)]
)
def test_hbm_that_is_full_of_requests_being_read_is_not_the_limit(cause, storage, nic_gbps):
    fleet = Fleet(300, storage=storage, cluster__colocated__hardware__storage_nic_gbps=nic_gbps, **NO_OFFLOAD)
    fleet.diagnosis()
    assert {fleet.diagnosis(1).cause for _ in range(100)} == {cause}


def test_a_router_that_leaves_engines_out_makes_the_load_uneven():
    fleet = Fleet(agents=400, cluster__colocated__nodes=2, policy=Policy(preset="stock", batch_sequences=16))
    fleet.twin.follow(fleet.plan.model_copy(update={"avoid": ("colocated-1",)}))
    assert fleet.diagnosis(60).cause == "uneven_load"


def test_a_slow_gpu_is_found_among_engines_that_prompts_slow_too():
    fleet = Fleet(agents=120)
    assert {fleet.diagnosis(2).cause for _ in range(50)} == {"none"}
    fleet.twin.instances["c2"].slowdown = 4
    found = [fleet.diagnosis(5) for _ in range(24)][12:]
    blamed = [each.evidence[0].split()[0] for each in found if each.cause == "slow_rank"]
    assert set(blamed) == {"c2"}
    assert len(blamed) > len(found) / 2


@pytest.mark.parametrize(("waiting", "is_limit"), [(5, True), (2, False)])
def test_a_queue_at_a_quick_engine_is_judged_in_its_own_steps(waiting, is_limit):
    """A small model serves 40 requests a second in steps of 20 ms, so four may wait by chance."""
    engine = {
        "waiting": waiting,
        "running": 2,
        "kv_usage": 0.1,
        "requests_per_s": 40,
        "tpot": histogram_of([0.02] * 40),
    }
    state = ClusterState()
    for now in range(1, 21):
        instances = [{"name": "a", "engines": [engine]}]
        sample = Sample(boot_id="boot", sequence=now, taken_at=now, interval_s=1, instances=instances)
        state.add("agent", sample, now)
    assert (state.diagnosis(now).cause == "token_budget") == is_limit


def test_advice_is_for_the_pools_that_the_cluster_has():
    light = Fleet(agents=20).advice()
    assert (list(light.pools), light.colocated.needed) == (["colocated"], 1)
    assert Fleet(workload=two_classes(rollouts=400)).advice().colocated.needed > 4


def test_a_batch_ceiling_does_not_lift_the_engines_own_limit():
    small_batches = Policy(preset="stock", batch_sequences=2)
    needed = Fleet().advice(small_batches).colocated.needed
    assert needed > Fleet().advice().colocated.needed
    assert Fleet(scaling__batch_ceiling=64).advice(small_batches).colocated.needed == needed


def test_each_pool_of_a_mixed_cluster_is_sized_by_its_own_requests():
    advice = Fleet(agents=300, storage={}, **PAIR).advice()
    assert advice.colocated.needed > advice.prefill.needed == advice.decode.needed == 1


def test_the_preview_follows_the_choice_between_pools():
    mixed = Fleet(storage={}, **PAIR)
    assert list(mixed.placement(30_000, 29_000).engines) == ["colocated"]
    assert list(mixed.placement(30_000, 1000).engines) == ["prefill", "decode"]
    alone = Fleet().placement(30_000, 29_000)
    assert (list(alone.engines), alone.read_tokens) == (["colocated"], {})
    assert "There is no store" in alone.reasons[-1]


def test_an_edit_of_the_pools_makes_a_new_plan_with_only_their_thresholds():
    def plan_after(old, fleet):
        return replan(PlanInputs(fleet.cluster, STOCK.switches(), 1), ClusterState(), 0, old)

    mixed = Fleet(10, storage={}, **PAIR)
    alone = Fleet(10)
    assert [plan_after(fleet.plan, fleet) for fleet in (mixed, alone)] == [None, None]
    plan = plan_after(mixed.plan, alone)
    assert (plan.alpha_tokens, plan.colocated_beta_tokens) == (0, None)
    assert [reason.split()[0] for reason in plan.reasons] == ["beta", "the"]


@pytest.mark.parametrize("settings", [{"agents": 200}, {"workload": two_classes(rollouts=100)}])
def test_the_prediction_from_telemetry_is_near_what_was_measured(settings):
    fleet = Fleet(**settings)
    fleet.diagnosis(120)
    observation = observe(fleet.definition, STOCK, fleet.total, fleet.now)
    predicted = predict(observation.scenario)
    assert predicted.metrics.requests_per_s == pytest.approx(observation.measured.requests_per_s, rel=0.1)
    assert predicted.metrics.tpot_s == pytest.approx(observation.measured.tpot_s, rel=0.2)
    declared = fleet.definition.workload.classes
    assert list(predicted.steady_state.classes) == [each.name for each in declared]
    for observed, each in zip(observation.scenario.workload.classes, declared, strict=True):
        assert (observed.priority, observed.slo) == (each.priority, each.slo)
        assert observed.agents == pytest.approx(each.agents, rel=0.15)


def test_a_quiet_cluster_is_predicted_under_its_declared_classes():
    observation = observe_declared_workload(Fleet(workload=two_classes(rollouts=20)).definition, STOCK)
    assert [each.agents for each in observation.scenario.workload.classes] == [60, 20]
    assert predict(observation.scenario).steady_state.classes["people"].within_slo
