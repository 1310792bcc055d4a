"""The dispatcher's admission, engine map, health, queue and permitted switches."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from agents.emulator.fleet import fleet_of
from tests.support import play, scenario_of
from tests.twin.ledgers import assert_empty
from twin.analysis.observation import observe
from twin.scheduling.capabilities import Capabilities, Outages
from twin.scheduling.dispatcher import Dispatcher
from twin.scheduling.engine_map import EngineId, EngineMap
from twin.scheduling.health import EngineHealth
from twin.scheduling.policies import PLACEMENTS
from twin.scheduling.ticket import Ticket
from twin.simulator.live import LiveTwin
from twin.simulator.sampling import Sampler
from twin.specs.definition import ClusterDefinition
from twin.specs.fault import Fault
from twin.specs.plan import Plan
from twin.specs.policy import Policy
from twin.specs.sample import EngineSample, InstanceSample, Sample
from twin.telemetry.aggregates import ClusterAggregate

DEAD, SUSPECT = EngineHealth.DEAD, EngineHealth.SUSPECT


def fleet(scenario="paper-27b", p2p=False, **settings):
    """Return two nodes a side. By default each has one instance of eight engines."""
    scenario = scenario_of(scenario, **{"cluster__prefill__nodes": 2, "cluster__decode__nodes": 2} | settings)
    return fleet_of(scenario, "c", "vllm", 9000, p2p)


def edited(definition, change=lambda instance: instance, without=(), reverse=False):
    instances = [change(each.model_dump()) for each in definition.instances if each.name not in without]
    return ClusterDefinition.model_validate(
        dict(definition) | {"instances": instances[:: -1 if reverse else 1]}
    )


def with_connector(definition):
    return edited(definition, lambda instance: instance | {"connector": "dualpath"})


def plan_of(preset="dualpath", beta=10**9, **switches):
    return Plan(switches=Policy(preset=preset, **switches).switches(), alpha_tokens=10**5, beta_tokens=beta)


def dispatcher_of(definition, *preset, **switches):
    return Dispatcher(EngineMap.of(definition), plan_of(*preset, **switches))


def place(dispatcher, count, tokens=1000, hit=0):
    for _ in range(count):
        dispatcher.submit(Ticket(tokens, hit))
    return dispatcher.dispatch()


def instances(role, tickets):
    return {each.placed_on[role].id.instance for each in tickets}


def fill_decode(dispatcher, count):
    """Submit requests that each take a whole decode engine."""
    return place(dispatcher, count, dispatcher.engine_map.decode_capacity_tokens - 10_000)


def test_a_request_estimated_above_an_engines_capacity_blocks_nobody():
    dispatcher = dispatcher_of(fleet(cluster__decode__nodes=1))
    place(dispatcher, 8)
    dispatcher.submit(Ticket(3 * dispatcher.engine_map.decode_capacity_tokens, 0))
    assert len(place(dispatcher, 100)) == 101


def test_instances_are_on_the_nodes_that_they_declare_in_any_order():
    def swapped(instance):
        return instance | {
            "nodes": {"p0": ["prefill-1"], "p1": ["prefill-0"]}.get(instance["name"], instance["nodes"])
        }

    for definition in edited(fleet(), reverse=True), edited(fleet(), swapped):
        ledger = dispatcher_of(definition).ledger
        for engine in ledger.pools["prefill"].engines.values():
            [reader] = engine.node.specs
            assert (reader.name,) == engine.mapped.instance.nodes


def test_instances_that_straddle_a_node_share_its_gpus():
    definition = edited(
        fleet(
            cluster__decode__nodes=3,
            cluster__decode__ep=4,
            cluster__decode__dp=12,
            cluster__model="qwen3-235b-a22b",
        ),
        reverse=True,
    )
    nodes = [engine.nodes[0].name for engine in EngineMap.of(definition).engines["decode"]]
    assert nodes == ["decode-0"] * 8 + ["decode-1"] * 8 + ["decode-2"] * 8


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_nodes_may_have_different_numbers_of_instances(placement):
    definition = edited(fleet("paper-qwen32b"), without=["p3", "d3"])
    dispatcher = dispatcher_of(definition, placement=placement)
    placed = place(dispatcher, 60)
    used = instances("prefill", placed) | instances("decode", placed)
    assert used == {each.name for each in definition.instances}


def test_the_twin_stops_the_instance_that_is_declared_on_a_lost_node():
    definition = edited(fleet(), reverse=True)
    workload = scenario_of(workload__agents=40).workload
    twin = LiveTwin(definition.cluster, definition.topology(), plan_of(), workload)
    twin.faults.begin(0, Fault(kind="node", node="prefill-0"))
    sample = Sampler(twin, "boot").advance(5, 1, 0)
    [prefill] = [each for each in sample.instances if each.role == "prefill"]
    assert prefill.name == "p1"
    assert sum(engine.requests_per_s for engine in prefill.engines) > 0


def test_a_suspect_is_better_than_nothing_and_a_dead_side_halts():
    dispatcher = dispatcher_of(fleet())
    dispatcher.engine_failed("d0", DEAD)
    dispatcher.engine_failed("d0", SUSPECT)
    dispatcher.engine_failed("d1", SUSPECT)
    assert instances("decode", place(dispatcher, 4)) == {"d1"}
    dispatcher.engine_failed("d1", DEAD)
    assert place(dispatcher, 3) == []
    assert dispatcher.queue()["dead_engines"] == 3
    dispatcher.engine_recovered("d0")
    assert instances("decode", dispatcher.dispatch()) == {"d0"}


def test_the_queue_says_what_its_requests_wait_for():
    def waiting(dispatcher):
        return {reason: count for reason, count in dispatcher.queue().items() if count}

    full = dispatcher_of(fleet())
    fill_decode(full, 19)
    assert waiting(full) == {"decode_hbm": 3}
    busy = dispatcher_of(fleet(), beta=10)
    place(busy, 20)
    assert waiting(busy) == {"prefill": 4}
    reading = dispatcher_of(with_connector(fleet()), "adaptive")
    place(reading, 7, 50_000, 49_000)
    assert waiting(reading) == {"reads": 5}


def test_an_engine_that_joins_takes_the_queue_and_the_others_keep_their_load():
    dispatcher = dispatcher_of(edited(fleet(), without=["d0"]))
    dispatcher.engine_failed("p0", DEAD)
    first = fill_decode(dispatcher, 11)
    dispatcher.change_engines(EngineMap.of(fleet()))
    second = dispatcher.dispatch()
    assert (len(first), instances("decode", first)) == (8, {"d1"})
    assert (len(second), instances("decode", second)) == (3, {"d0"})
    assert instances("prefill", second) == {"p1"}


def test_a_prefix_returns_to_its_engine_after_an_edit():
    dispatcher = dispatcher_of(edited(fleet(), without=["p0"]), "stock")
    dispatcher.submit(Ticket(100, 0, ["a"]))
    [first] = dispatcher.dispatch()
    dispatcher.change_engines(EngineMap.of(fleet()))
    dispatcher.submit(second := Ticket(100, 0, ["a"]))
    dispatcher.dispatch()
    assert second.placed_on["prefill"].id == first.placed_on["prefill"].id == ("p1", 0)


WHOLE = with_connector(fleet())
MAPS = [EngineMap.of(edited(WHOLE, without=gone)) for gone in ([], ["p0"], ["d0"], ["p1", "d1"])]


@given(st.randoms(use_true_random=False), st.sampled_from(["basic", "stock", "adaptive"]))
def test_any_order_of_events_leaves_an_empty_ledger(random, preset):
    dispatcher, tickets = Dispatcher(MAPS[0], plan_of(preset, beta=1000)), []
    capacity = MAPS[0].decode_capacity_tokens
    for _ in range(60):
        ticket = Ticket(tokens := random.choice([2000, capacity // 2, 2 * capacity]), tokens // 2)
        ticket.retained_by = random.choice([None, EngineId("d0", 3)])
        tickets.append(ticket)
        dispatcher.submit(ticket)
        name, other = random.choice(["p0", "p1", "d0", "d1"]), random.choice(tickets)
        event, *arguments = random.choice(
            [
                *[(each, other) for each in ("read_done", "prefill_done", "finished", "cancel")],
                ("engine_failed", name, random.choice([DEAD, SUSPECT])),
                ("engine_recovered", name),
                ("change_engines", random.choice(MAPS)),
            ]
        )
        getattr(dispatcher, event)(*arguments)
        placed = dispatcher.dispatch()
        used = instances("prefill", placed) | instances("decode", placed)
        assert not any(dispatcher.unhealthy.get(name) is DEAD for name in used)
        assert sum(dispatcher.queue().values()) == len(dispatcher.waiting)
    for ticket in tickets:
        dispatcher.cancel(ticket)
    dispatcher.set_health({})
    assert_empty(dispatcher)


def permitted(definition, outages=Outages(), **switches):  # noqa: B008
    wanted = Policy(preset="adaptive", **switches).switches()
    left, reasons = Capabilities.of(definition.instances).permit(wanted, outages)
    changed = {key: value for key, value in left if getattr(wanted, key) != value}
    assert [reason.split()[0] for reason in sorted(reasons)] == sorted(changed)
    return changed


def test_engines_permit_only_what_they_can_do():
    stock = {"split_reads": False, "keep_in": "none", "read_ahead_s": None}
    assert permitted(fleet()) == stock | {"second_path": False}
    assert permitted(fleet(p2p=True)) == stock
    assert permitted(WHOLE) == {"keep_in": "dram"}
    assert permitted(WHOLE, keep_in="hbm") == {"keep_in": "none"}
    assert permitted(WHOLE, Outages(read_ends="no route"), keep_in="dram") == {"read_ahead_s": None}


def test_the_p2p_path_is_off_until_each_ranks_host_is_known():
    spanning = fleet(p2p=True, cluster__decode__ep=16)
    assert "second_path" not in permitted(spanning)
    unknown = edited(spanning, lambda instance: instance | {"experimental_p2p_hosts": None})
    assert permitted(unknown)["second_path"] is False


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "sglang"}, "for vLLM only"),
        ({"experimental_p2p_port": 5710}, "remove the port"),
        ({"connector": None}, "p0 lacks it"),
        ({"experimental_p2p_hosts": ["a"] * 8}, "but no experimental_p2p_port"),
        ({"connector": None, "experimental_p2p_port": 1, "experimental_p2p_hosts": ["a"]}, "each of its 8"),
    ],
)
def test_options_that_disagree_are_refused(options, message):
    with pytest.raises(ValidationError, match=message):
        edited(WHOLE, lambda instance: instance | options if instance["name"] == "p0" else instance)


def test_kv_retained_in_dram_is_bounded_by_the_buffer():
    def retained_share(buffer_gb):
        load = {"workload__agents": 200, "workload__tool_s": 3, "workload__duration_s": 40}
        result = play(
            policy="adaptive", policy__keep_in="dram", cluster__decode__hardware__buffer_gb=buffer_gb, **load
        )
        return result.hit_tokens_by_tier["decode"] / result.tokens["hit"]

    assert 0 < retained_share(20) < 0.5 < retained_share(400)


def test_a_what_if_loses_only_the_instance_that_is_declared_on_the_lost_nodes():
    interleaved = {"d0": ["decode-0", "decode-2"], "d1": ["decode-1", "decode-3"]}
    definition = edited(
        fleet(cluster__decode__nodes=4, cluster__decode__ep=16),
        lambda instance: instance | {"nodes": interleaved.get(instance["name"], instance["nodes"])},
    )
    prefill = EngineSample(requests_per_s=10, prompt_tokens_per_s=1e5)
    decode = EngineSample(generated_tokens_per_s=1e3)
    instances = [
        InstanceSample(name="p0", role="prefill", engines=[prefill]),
        InstanceSample(name="d0", role="decode", engines=[decode]),
    ]
    second = Sample(boot_id="boot", sequence=1, taken_at=0, interval_s=1, instances=instances)
    minute = ClusterAggregate()
    minute.merge(ClusterAggregate.of(second), 60)
    observation = observe(definition, Policy(), minute, 60, dict.fromkeys(interleaved["d0"]))
    assert [fault.node for fault in observation.scenario.faults] == ["decode-0", "decode-1"]
