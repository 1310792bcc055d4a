"""Colocated engines, clusters with no store and workload classes, in samples such as real agents send."""

import json
from pathlib import Path

import pytest

from twin.control.declaration import declaration_of
from twin.control.guards import SloMetrics, find_regression
from twin.specs.definition import ClusterDefinition
from twin.specs.sample import Sample
from twin.specs.workload import Slo
from twin.telemetry.aggregates import MAX_CLASS_NAMES, ClusterAggregate
from twin.telemetry.alert_conditions import active_conditions
from twin.telemetry.cluster_state import ClusterState
from twin.telemetry.figures import figures_of
from twin.telemetry.histograms import histogram_of
from twin.telemetry.interpretation import NO_DECLARED_ROLES, DeclaredRoles
from twin.telemetry.stored_aggregates import decode_aggregate, encode_aggregate

NOW = 100
POOL = {"nodes": 1, "hardware": "hgx-h200", "tp": 4}
CLASSES = [
    {"name": "rollouts", "preset": "agent-32k", "slo": {"ttft_s": 60, "tpot_s": 0.2}},
    {"name": "people", "priority": 1, "preset": "agent-32k", "slo": {"ttft_s": 2, "tpot_s": 0.04}},
]
CALM = {
    "waiting": 0,
    "running": 8,
    "kv_usage": 0.3,
    "kv_capacity_tokens": 10**6,
    "requests_per_s": 2,
    "prompt_tokens_per_s": 40_000,
    "hit_tokens_per_s": {"hbm": 38_000},
    "generated_tokens_per_s": 400,
    "preemptions_per_s": 0,
    "first_token": histogram_of([0.08]),
    "tpot": histogram_of([0.02]),
}
SATURATED_NIC = {"name": "eth0", "role": "storage", "speed_bytes_per_s": 1e9, "rx_bytes_per_s": 0.99e9}


def sample_of(*engines, role=None, nic=None, **more):
    """Return a sample of one node, with an instance for each engine's differences from a calm one."""
    instances = [
        {"name": f"i{number}", "role": role, "engines": [CALM | engine]}
        for number, engine in enumerate(engines)
    ]
    nodes = [{"name": "host", "role": role, "nics": [nic] if nic else []}]
    parts = {"nodes": nodes, "instances": instances} | more
    return Sample(boot_id="b", sequence=1, taken_at=NOW, interval_s=10, **parts)


def state_of(sample, roles=NO_DECLARED_ROLES, **definition):
    state = ClusterState().declared_as(declaration_of(ClusterDefinition(name="c", **definition)))
    state.add("host", sample, NOW, roles)
    return state


def declared(storage="none", **pools):
    return {"model": "qwen2.5-32b", "storage": storage, **(pools or {"colocated": POOL})}


def class_samples(people_ttft_s, rollouts_per_s=8, rollouts_ttft_s=30):
    def of(rate, ttft_s):
        return {
            "requests_per_s": rate,
            "ttft": histogram_of([ttft_s] * 10 * rate),
            "tpot": histogram_of([0.03]),
        }

    return {"people": of(2, people_ttft_s), "rollouts": of(rollouts_per_s, rollouts_ttft_s)}


def with_classes(engine, classes):
    sample = sample_of(engine, classes=classes, ttft=histogram_of([25]))
    return state_of(sample, cluster=declared(), workload={"classes": CLASSES})


def test_engines_with_no_role_are_colocated_and_have_every_figure():
    status = state_of(sample_of({"waiting": 1, "preemptions_per_s": 0.5}, {})).status(NOW)
    assert (status.shape.roles, status.shape.has_store) == (("colocated",), False)
    assert (status.waiting.colocated, status.running.colocated) == (1, 16)
    assert (status.kv_usage.colocated, status.hit_rate) == pytest.approx((0.3, 0.95))
    assert (status.requests_per_s, status.output_tokens_per_s, status.preemptions_per_s) == (4, 800, 0.5)
    assert (status.ttft_s, status.best_known_ttft_s.mean) == (None, pytest.approx(0.08))
    assert {each.role for each in status.nodes + status.instances} == {"colocated"}


def test_the_figures_of_prefill_and_decode_alone_have_only_their_released_keys():
    status = state_of(sample_of({}, role="prefill")).status(NOW).model_dump()
    assert status["waiting"] == {"prefill": 0, "decode": None}


def test_what_the_release_stored_under_no_role_is_the_colocated_pool():
    stored = json.loads((Path(__file__).with_name("stored_telemetry") / "0f89276.json").read_text())
    figures = figures_of(decode_aggregate(stored["rollup_of_3_s"]), 3)
    assert (figures.traffic.colocated.requests_per_s, figures.traffic.colocated.hit_rate) == (1, 0.25)


@pytest.mark.parametrize(
    ("roles", "expected"),
    [
        (DeclaredRoles(nodes={"host": "decode"}), ["decode", "decode", "decode"]),
        (DeclaredRoles(instances={"i0": "prefill", "i1": "prefill"}), ["prefill", "prefill", "prefill"]),
        (DeclaredRoles({"host": "decode"}, {"i0": "prefill"}), ["decode", "prefill", "decode"]),
        (DeclaredRoles(instances={"i0": "prefill"}), ["colocated", "prefill", "colocated"]),
    ],
)
def test_a_declared_role_stands_where_the_agent_gives_none(roles, expected):
    state = state_of(sample_of({}, {}), roles)
    assert [view.role for view in [state.nodes["host"], *state.instances.values()]] == expected


def test_a_role_that_the_agent_gives_is_kept():
    state = state_of(sample_of({}, role="prefill"), DeclaredRoles({"host": "decode"}, {"i0": "decode"}))
    assert (state.nodes["host"].role, state.instances["i0"].role) == ("prefill", "prefill")


def test_a_router_s_host_is_no_colocated_pool():
    state = state_of(sample_of({}, role="prefill"))
    state.add("router", sample_of(nodes=[{"name": "router", "nics": [SATURATED_NIC]}]), NOW)
    assert state.shape().roles == ("prefill", "decode")
    assert "colocated" not in state.diagnosis(NOW).model_dump_json()


@pytest.mark.parametrize("nic", [SATURATED_NIC, SATURATED_NIC | {"up": False, "errors_per_s": 5}])
@pytest.mark.parametrize(("proposed", "definition"), [(True, {}), (False, {"cluster": declared()})])
def test_a_cluster_with_no_store_has_no_storage_nic_to_blame(nic, proposed, definition):
    state = state_of(sample_of({}, nic=nic | {"proposed": proposed}), **definition)
    status = state.status(NOW)
    assert (status.diagnosis.cause, status.storage_nic_use.colocated) == ("none", None)
    assert active_conditions(state, Slo(), NOW) == {}


@pytest.mark.parametrize(
    ("engine", "proposed", "definition"),
    [
        ({}, False, {}),
        ({"hit_tokens_per_s": {"storage": 1}}, True, {}),
        ({}, True, {"cluster": declared({})}),
    ],
)
def test_colocated_engines_with_a_store_have_storage_nics_but_no_second_path(engine, proposed, definition):
    found = state_of(sample_of(engine, nic=SATURATED_NIC | {"proposed": proposed}), **definition).diagnosis(
        NOW
    )
    assert found.summary == "The storage NICs on the colocated pool are saturated."
    assert found.next_step == "Add storage NICs or nodes."


@pytest.mark.parametrize(
    ("engines", "cause"),
    [
        ([{}], "none"),
        ([{"kv_usage": 0.97}], "none"),
        ([{"kv_usage": 0.97, "waiting": 9}], "colocated_hbm"),
        ([{"kv_usage": 0.6, "preemptions_per_s": 0.5}], "colocated_hbm"),
        ([{"waiting": 9}], "token_budget"),
        ([{"waiting": 9}, {"waiting": 7}], "token_budget"),
        ([{"waiting": 20, "kv_usage": 0.99}, {}, {}], "uneven_load"),
        ([{"waiting": 20, "kv_usage": 0.99}, {"kv_usage": 0.95}], "colocated_hbm"),
        ([{"tpot": histogram_of([0.09]), "first_token": histogram_of([0.6])}], "prompt_interference"),
        ([{"tpot": histogram_of([0.09]), "first_token": histogram_of([0.15])}], "decode_batch"),
    ],
)
def test_the_limit_of_colocated_engines(engines, cause):
    found = state_of(sample_of(*engines)).diagnosis(NOW)
    assert found.cause == cause
    assert not any(word in found.model_dump_json().lower() for word in ("storage", "dualpath", "second path"))


def test_an_idle_cluster_says_so_and_raises_no_alert():
    state = state_of(sample_of({"running": 0, "requests_per_s": 0, "tpot": None}))
    assert state.diagnosis(NOW).summary == "Nothing limits the cluster, which is idle."
    assert active_conditions(state, Slo(), NOW) == {}


def test_a_colocated_pool_s_preemptions_are_not_decode_s():
    state = state_of(sample_of({"kv_usage": 0.9}, role="decode"))
    state.add(
        "other",
        sample_of(instances=[{"name": "c0", "engines": [CALM | {"preemptions_per_s": 3}]}], nodes=[]),
        NOW,
    )
    assert state.diagnosis(NOW).cause == "colocated_hbm"


@pytest.mark.parametrize(("hit_tokens", "cause"), [(38_000, "slow_rank"), (10_000, "none")])
def test_a_rank_is_not_called_slow_for_having_more_prompts(hit_tokens, cause):
    usual = {"tpot": histogram_of([0.02] * 9)}
    slower = {"tpot": histogram_of([0.045] * 9), "hit_tokens_per_s": {"hbm": hit_tokens}}
    assert state_of(sample_of(usual, usual, usual, slower)).diagnosis(NOW).cause == cause


@pytest.mark.parametrize(
    ("usual_hits", "capacity_tokens", "cause"),
    [(38_000, 10**5, "prefix_cache"), (38_000, 10**8, "hit_rate"), (2000, 10**5, "none")],
)
def test_a_cache_is_too_small_only_if_prompts_repeat_and_it_turns_over(usual_hits, capacity_tokens, cause):
    state = ClusterState()
    for at in range(10, 110, 10):
        hits = {"hbm": 2000 if at == NOW else usual_hits}
        state.add("host", sample_of({"hit_tokens_per_s": hits, "kv_capacity_tokens": capacity_tokens}), at)
    found = state.diagnosis(NOW)
    assert found.cause == cause
    assert "full store" not in found.next_step


def test_each_class_is_judged_by_its_own_slo():
    state = with_classes({}, class_samples(people_ttft_s=1))
    classes = state.status(NOW).classes
    assert [(name, each.slo.ttft_s, each.within_slo) for name, each in classes.items()] == [
        ("people", 2, True),
        ("rollouts", 60, True),
    ]
    assert active_conditions(state, Slo(), NOW) == {}  # although the mean of all requests is over 4 s
    missed = active_conditions(with_classes({}, class_samples(people_ttft_s=3)), Slo(), NOW)
    assert missed["class_ttft", "people"].summary == "The mean TTFT of people is 3 s, over the SLO of 2 s."


@pytest.mark.parametrize(
    ("engine", "classes", "cause", "words"),
    [
        ({"waiting": 30}, class_samples(3), "lower_class", "80% of the requests are of lower classes"),
        ({"waiting": 30}, class_samples(3, rollouts_per_s=0), "token_budget", "only 0% of the requests"),
        ({"waiting": 30}, class_samples(1, rollouts_ttft_s=90), "token_budget", "TTFT of rollouts is 90 s"),
        ({"waiting": 30}, class_samples(1), "token_budget", "every class meets its SLO"),
        ({}, class_samples(3), "class_slo", "TTFT of people is 3 s"),
    ],
)
def test_a_lower_class_is_blamed_only_for_a_limit_that_it_loads(engine, classes, cause, words):
    found = with_classes(engine, classes).diagnosis(NOW)
    assert found.cause == cause
    assert words in "; ".join(found.evidence)


def test_a_guard_watches_each_class():
    def metrics(people_s, rollouts_s):
        state = with_classes({}, class_samples(people_s, rollouts_ttft_s=rollouts_s))
        return SloMetrics.of(state.status(NOW), Slo())

    assert find_regression(metrics(1, 10), metrics(1, 50), Slo()) is None
    assert "TTFT of people went from 1 s to 3 s" in find_regression(metrics(1, 50), metrics(3, 10), Slo())


def test_classes_are_stored_whatever_their_names_and_their_number_is_bounded():
    total = ClusterAggregate()
    for number in range(200):
        classes = {f"v1.{number}.prefill": {"requests_per_s": 2, "ttft": histogram_of([1.5])}}
        total.merge(ClusterAggregate.of(sample_of(classes=classes)))
    classes = figures_of(decode_aggregate(encode_aggregate(total)), 1).classes
    assert len(classes) == MAX_CLASS_NAMES
    assert (classes["v1.0.prefill"].requests_per_s, classes["v1.0.prefill"].ttft_s.mean) == pytest.approx(
        (2, 1.5)
    )
