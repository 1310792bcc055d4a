"""The gateway's pool through edits of the cluster, and what it offers the connector's protocol."""

import asyncio
from contextlib import AsyncExitStack
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from agents.gateway.engine_client import EngineCall
from agents.gateway.errors import EngineFailure
from agents.gateway.health import FAILURE_THRESHOLD, HealthChecker
from agents.gateway.http_client import Response
from agents.gateway.p2p_monitor import P2pMonitor
from agents.gateway.plan_store import PlanStore
from agents.gateway.protocols.vllm import p2p_params
from agents.gateway.reporting import Reporter
from agents.gateway.served import ServedRequest
from tests.gateway.placing import placed, prompt_of
from tests.twin.ledgers import assert_empty, read_queues
from tests.twin.test_dispatcher import edited, fleet, plan_of, with_connector
from twin.control import replan
from twin.scheduling.engine_map import EngineId
from twin.scheduling.health import EngineHealth
from twin.schema import with_settings
from twin.specs.definition import ClusterDefinition
from twin.specs.messages import NewPlan, NewTopology
from twin.telemetry.alert_conditions import active_conditions
from twin.telemetry.cluster_state import ClusterState

CLUSTER = with_connector(fleet())
PROMPT = prompt_of(50_000, 49_000)


def orders_for(tmp_path, definition=CLUSTER, plan=None):
    orders = PlanStore("c", tmp_path / "state.json")
    orders.receive(NewTopology(definition=definition))
    orders.receive(NewPlan(plan=plan or plan_of()))
    return orders


class Engines:
    """These engines answer every probe, but for those at the silent URLs, and never answer a call."""

    def __init__(self, silent_urls=()):
        self.silent_urls = silent_urls
        self.open_calls = set()

    async def status_of(self, instance, path):
        return None if instance.url in self.silent_urls else 200

    async def get_text(self, instance, path):
        return None if instance.url in self.silent_urls else ""

    async def wait_on(self, engine):
        with EngineCall(engine, Response(Mock()), self.open_calls) as call:
            await call.json()


def sample_of(orders):
    return Reporter(SimpleNamespace(boot_id="boot"), orders, dict)._sample([], 1, 100)


def with_setting(key, value):
    return ClusterDefinition.model_validate(with_settings(CLUSTER.model_dump(), {key: value}))


EDITS = {
    "calibration": with_setting("cluster.calibration.storage_efficiency", 0.5),
    "slo": with_setting("slo.ttft_s", 9),
    "removed": edited(CLUSTER, without=["d0"]),
    "re-addressed": edited(CLUSTER, lambda instance: instance | {"url": instance["url"] + "/v1"}),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_keeps_the_load_the_queue_the_dead_and_the_watch_on_a_hung_engine(tmp_path, edit):
    async def scenario():
        orders = orders_for(tmp_path, plan=plan_of(beta=10))
        pool = orders.require_cluster()
        pool.take_out(pool.instances["p0"], EngineHealth.DEAD, "is off")

        engines = Engines({pool.instances[name].url for name in ("p0", "d0")})

        async def hang():
            async with placed(pool, PROMPT) as pair:
                await engines.wait_on(pair.engines["decode"])

        requests = [asyncio.create_task(hang()) for _ in range(10)]
        await asyncio.sleep(0)
        orders.receive(NewTopology(definition=EDITS[edit]))
        pool = orders.require_cluster()
        assert pool.definition == EDITS[edit]
        assert (pool.in_flight, len(pool.dispatcher.waiting)) == (10, 2)
        assert pool.dispatcher.unhealthy == {"p0": EngineHealth.DEAD}
        engines.silent_urls.add(pool.instances["p0"].url)
        health = HealthChecker(engines, orders, P2pMonitor(), stall_s=60)
        for _ in range(FAILURE_THRESHOLD):
            await health.check(pool)
        done, _ = await asyncio.wait(requests, timeout=0.1)
        assert [type(each.exception()) for each in done] == [EngineFailure] * 4
        assert pool.in_flight == 6
        assert ("d0" in pool.dispatcher.unhealthy) == (edit in ("calibration", "slo"))

    asyncio.run(scenario())


def test_the_end_of_a_read_admits_the_next_request_and_may_be_repeated(tmp_path):
    async def scenario():
        pool = orders_for(tmp_path, edited(CLUSTER, without=["d1"]), plan_of("adaptive")).require_cluster()
        prompt = PROMPT._replace(tokens=90_000, hit_tokens=89_000)
        async with AsyncExitStack() as stack:
            first = await stack.enter_async_context(placed(pool, prompt))
            waiting = asyncio.create_task(stack.enter_async_context(placed(pool, prompt)))
            await asyncio.sleep(0)
            assert pool.dispatcher.queue()["reads"] == 1
            pool.read_done(first)
            pool.read_done(first)
            pool.prefilled(await waiting)
            assert not any(read_queues(pool.dispatcher))
        pool.read_done(first)
        assert_empty(pool.dispatcher)

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("preset", "engine", "taken"),
    [
        ("adaptive", ("d1", 5), True),
        ("dualpath", ("d1", 5), False),
        ("adaptive", ("d0", 5), False),
        ("adaptive", ("gone", 0), False),
    ],
    ids=["retained", "retention is off", "dead", "unknown"],
)
def test_a_request_goes_to_the_engine_that_retains_its_kv_if_it_can(tmp_path, preset, engine, taken):
    async def scenario():
        pool = orders_for(tmp_path, plan=plan_of(preset)).require_cluster()
        pool.take_out(pool.instances["d0"], EngineHealth.DEAD, "is off")
        async with placed(pool, PROMPT, retained_by=EngineId(*engine)) as pair:
            assert pair.retained == (pair.engines["decode"].id == engine) == taken
            assert sum(pair.read_tokens.values()) == (0 if taken else PROMPT.hit_tokens)

    asyncio.run(scenario())


def test_losing_the_ends_of_reads_reaches_the_switches_the_plan_and_the_alerts(tmp_path):
    orders = orders_for(tmp_path, plan=plan_of("adaptive"))
    pool, watch = orders.require_cluster(), ClusterState()
    pool.set_read_ends_failure("port 7700 refuses")
    orders.receive(NewTopology(definition=EDITS["removed"]))
    assert (pool.switches.read_ahead_s, pool.switches.keep_in) == (None, "dram")
    watch.add("gateway", sample_of(orders), 100)
    asked = replan.PlanInputs(
        CLUSTER.cluster, plan_of("adaptive").switches, 1, capabilities=pool.capabilities
    )
    plan = replan.replan(asked, watch, 100, None)
    assert plan.switches == pool.switches
    assert any("port 7700 refuses" in reason for reason in plan.reasons)
    assert "port 7700 refuses" in active_conditions(watch, CLUSTER.slo, 100)["path", "read-ends"].summary
    pool.set_read_ends_failure(None)
    assert pool.switches.read_ahead_s == 0.5


def test_the_gateways_queue_reaches_the_figures_and_the_diagnosis(tmp_path):
    async def scenario():
        orders, watch = orders_for(tmp_path, plan=plan_of(beta=10)), ClusterState()
        placings = [placed(orders.require_cluster(), PROMPT) for _ in range(40)]
        requests = [asyncio.create_task(each.__aenter__()) for each in placings]
        await asyncio.wait(requests, timeout=0.01)
        watch.add("gateway", sample_of(orders), 100)
        return watch.status(100)

    status = asyncio.run(scenario())
    assert (status.queued, status.queued_by_reason["prefill"]) == (24, 24)
    assert (status.diagnosis.cause, "every prefill engine" in status.diagnosis.summary) == (
        "gateway_queue",
        True,
    )


def test_a_gateway_that_stops_on_purpose_is_not_left_as_a_silent_source(tmp_path):
    watch = ClusterState()
    uplink = SimpleNamespace(
        boot_id="b", report=lambda sample: watch.add("g", sample, 100), flush=AsyncMock()
    )

    async def scenario():
        reporter = Reporter(uplink, orders_for(tmp_path), dict)
        uplink.report(reporter._sample([], 1, 99))
        assert "g" in watch.sources
        await asyncio.gather(reporter.run(), reporter.finish())

    asyncio.run(scenario())
    assert watch.sources == {}
    uplink.flush.assert_awaited_once()


def test_an_instance_that_joins_gets_requests_only_once_it_has_answered_a_probe(tmp_path):
    async def scenario():
        orders = orders_for(tmp_path, edited(CLUSTER, without=["d1"]))
        orders.receive(NewTopology(definition=CLUSTER))
        pool = orders.require_cluster()

        async def decode_instances():
            async with placed(pool, PROMPT) as first, placed(pool, PROMPT) as second:
                return {each.engines["decode"].id.instance for each in (first, second)}

        assert (await decode_instances(), pool.problem) == ({"d0"}, None)
        await HealthChecker(Engines(), orders, P2pMonitor(), stall_s=60).check(pool)
        assert await decode_instances() == {"d0", "d1"}

    asyncio.run(scenario())


def test_a_drained_instance_that_is_stopped_is_no_problem(tmp_path):
    orders = orders_for(tmp_path)
    pool = orders.require_cluster()
    pool.follow(pool.dispatcher.plan.model_copy(update={"drained_instances": ("d1",)}))
    pool.take_out(pool.instances["d1"], EngineHealth.DEAD, "accepts no connection")
    assert pool.problem is None
    assert sample_of(orders).dead_instances == {"d1": "accepts no connection"}


def test_a_failing_engine_is_reported_for_a_while_after_it_is_put_back(tmp_path, monkeypatch):
    orders = orders_for(tmp_path)
    pool = orders.require_cluster()
    pool.take_out(pool.instances["d0"], EngineHealth.SUSPECT, "answered 500: \0")
    pool.take_out(pool.instances["d1"], EngineHealth.DEAD, "accepts no connection")
    pool.put_back(pool.instances["d0"])
    watch = ClusterState()
    watch.add("gateway", sample_of(orders), 100)
    diagnosis = watch.diagnosis(100)
    assert diagnosis.cause == "failing_engines"
    assert diagnosis.evidence == ["d0 answered 500: ; d1 accepts no connection"]

    monkeypatch.setattr("agents.gateway.serving_cluster.REPORT_FAILURE_FOR_S", 0)
    assert pool.problem == "d1 accepts no connection"
    orders.receive(NewTopology(definition=edited(CLUSTER, without=["d1"])))
    assert pool.problem is None


@pytest.mark.parametrize(("definition", "blamed"), [(fleet(p2p=True), True), (CLUSTER, False)])
def test_only_the_p2p_tier_has_its_delivery_checked(tmp_path, definition, blamed):
    orders, delivery = orders_for(tmp_path, definition), P2pMonitor()
    for _ in range(10):
        delivery.add(ServedRequest(PROMPT, {"prefill": 0, "decode": 49_000}, 50_000, 0, 1, True, 0, 0, 0, 0))
    asyncio.run(HealthChecker(Engines(), orders, delivery, stall_s=60).check(orders.require_cluster()))
    assert orders.require_cluster().switches.second_path != blamed


def test_the_p2p_source_is_the_ranks_own_host(tmp_path):
    hosts = {"experimental_p2p_hosts": ["node-a"] * 8 + ["node-b"] * 8}
    spanning = fleet(p2p=True, cluster__decode__ep=16)
    definition = edited(spanning, lambda instance: instance | hosts if instance["dp"] == 16 else instance)
    engine = orders_for(tmp_path, definition).require_cluster().dispatcher.engine_map.engines["decode"][11]
    source = p2p_params(engine, 64)["remote_kv_source"]
    assert (source["remote_host"], source["remote_port"]) == (
        "node-b",
        engine.instance.experimental_p2p_port + 11,
    )
