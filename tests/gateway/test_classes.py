"""A class comes from a key and a header, and sets the priority in the queue and at the engine."""

import asyncio
from contextlib import closing
from types import SimpleNamespace

import pytest

from agents.gateway.errors import Rejection
from agents.gateway.front.access import ApiKeys, class_of
from agents.gateway.reporting import Reporter
from agents.gateway.request import RequestClass
from agents.gateway.served import ServedRequest
from agents.gateway.serving_cluster import QueueLimits
from tests.gateway.mocks import CHAT, HELLO, Rig, two_by_two
from tests.gateway.placing import placed, prompt_of
from tests.gateway.test_pool import CLUSTER, PROMPT, orders_for
from tests.twin.test_dispatcher import plan_of
from twin.control.declaration import declaration_of
from twin.errors import InputError
from twin.scheduling.health import EngineHealth
from twin.specs.definition import ClusterDefinition
from twin.telemetry.cluster_state import ClusterState

DECLARED = [
    {"name": "people", "priority": 2, "slo": {"ttft_s": 1}},
    {"name": "ci", "priority": 1},
    {"name": "batch", "priority": -1, "slo": {"ttft_s": 60}},
]
CLASSES = {each["name"]: RequestClass(each["name"], each["priority"]) for each in DECLARED}
CLASS_KEYS = "people=top==, ci=middle,ci=other,lost=stray"


def with_classes(definition):
    return ClusterDefinition.model_validate(definition.model_dump() | {"workload": {"classes": DECLARED}})


def class_for(keys, key, asked=None, classes=CLASSES):
    try:
        return class_of(keys.identify({"x-api-key": key}), asked, classes).name
    except Rejection as rejection:
        return rejection.status


@pytest.mark.parametrize(
    ("key", "asked", "expected"),
    [
        ("top==", None, "people"),
        ("top==", "batch", "batch"),
        ("other", None, "ci"),
        ("middle", "people", 403),
        ("shared", None, "batch"),
        ("shared", "ci", 403),
        ("top==", "nobody", 400),
        ("stray", None, 403),
        ("", "batch", 401),
    ],
)
def test_a_client_may_lower_its_class_but_not_raise_it_past_its_keys(key, asked, expected):
    assert class_for(ApiKeys("shared", CLASS_KEYS), key, asked) == expected


def test_with_no_class_keys_the_header_decides_and_must_name_a_declared_class():
    for keys in ApiKeys("shared"), ApiKeys(""):
        assert [class_for(keys, "shared", asked) for asked in (None, "people")] == ["batch", "people"]
        assert class_for(keys, "shared", "people", classes={}) == 400


def test_a_keys_class_that_can_have_no_effect_is_logged(caplog):
    client = ApiKeys("", "unused=key").identify({"x-api-key": "key"})
    assert class_of(client, None, classes={}) is None
    assert "unused, has no effect" in caplog.text


@pytest.mark.parametrize("class_keys", ["secret", "people=", "=secret", "a=secret,b=secret", "a=shared"])
def test_a_slip_in_the_class_keys_is_refused_without_showing_a_key(class_keys):
    with pytest.raises(InputError, match="TWINPATH_CLASS_KEYS") as raised:
        ApiKeys("shared", class_keys)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(("engine", "sign"), [("vllm", -1), ("sglang", 1)])
def test_both_engines_get_the_classs_priority_whatever_the_client_says(stack, engine, sign):
    fleet = with_classes(two_by_two(engine))
    with closing(Rig(stack, engine, fleet=fleet, TWINPATH_CLASS_KEYS=CLASS_KEYS)) as rig:
        headers = {"Authorization": "bearer middle", "X-Vllm-Priority": "-99"}
        rig.client.headers.update(headers)
        assert rig.post(priority=99 * sign).is_success
        assert [call.body["priority"] for call in rig.calls] == [sign, sign]
        sent_headers = {call.request.headers.get("X-Vllm-Priority") for call in rig.calls}
        assert sent_headers == {"-1" if engine == "vllm" else None}
        assert rig.client.post(CHAT, json=HELLO, headers={"X-Twinpath-Class": "people"}).status_code == 403
        assert rig.metric("ttft_seconds_count", **{"class": "ci"}) == 1


def test_a_higher_class_goes_first_and_takes_a_lower_ones_place_in_a_full_queue(tmp_path):
    async def scenario():
        cluster = orders_for(tmp_path, plan=plan_of(beta=10)).require_cluster()
        for name in "p0", "p1":
            cluster.take_out(cluster.instances[name], EngineHealth.DEAD, "is off")
        outcomes = []

        async def ask(name, priority):
            try:
                async with placed(cluster, PROMPT, QueueLimits(3, 60), priority=priority):
                    outcomes.append(name)
            except Rejection as rejection:
                outcomes.append(f"{name}: {rejection.status}")

        asked = [("first", 0), ("second", 0), ("third", 0), ("high", 1), ("fourth", 0)]
        requests = [asyncio.create_task(ask(*each)) for each in asked]
        await asyncio.wait(requests, timeout=0.01)
        cluster.put_back(cluster.instances["p0"])
        await asyncio.gather(*requests)
        return outcomes

    outcomes = asyncio.run(scenario())
    assert sorted(outcomes[:2]) == ["fourth: 429", "third: 429"]
    assert outcomes[2:] == ["high", "first", "second"]


def test_each_class_is_judged_by_its_own_slo_and_an_unknown_ttft_is_left_out(tmp_path):
    def served(class_name, first_token_at):
        return ServedRequest(prompt_of(9, 0), {}, 9, 0, 2, True, 0, 0, first_token_at, 6, None, class_name)

    definition = with_classes(CLUSTER)
    reporter = Reporter(SimpleNamespace(boot_id="boot"), orders_for(tmp_path, definition), dict)
    state = ClusterState().declared_as(declaration_of(definition))
    requests = [served("people", 5.99), served("batch", 5.99), served("ci", None)]
    state.add("gateway", reporter._sample(requests, 1, 100), 100)
    classes = state.status(100).classes
    assert [each.within_slo for each in classes.values()] == [False, None, True]
    assert (classes["ci"].requests_per_s, classes["ci"].ttft_s) == (1, None)
