"""Where the gateway's dispatcher sends conversations, their rollouts, and the turns of stored responses."""

import asyncio
from collections import Counter

import pytest

from agents.gateway.errors import Rejection
from agents.gateway.placement import Placement
from agents.gateway.serving_cluster import QueueLimits, ServingCluster
from agents.gateway.tokens.prefixes import Prompt
from benchmarks.pools import plan_for
from tests.gateway.emulated import declare
from tests.gateway.placing import prompt_of
from tests.twin.ledgers import assert_empty
from twin.scheduling.engine_map import EngineId


@pytest.fixture
def cluster_of(tmp_path):
    def make(shape, **plan_fields):
        _, fleet = declare(tmp_path, shape)
        return ServingCluster(fleet, plan_for(fleet).model_copy(update=plan_fields))

    return make


def send(cluster, keys, is_text=False):
    """Plain text has one more chunk, which is not yet full."""
    prompt = Prompt([*keys, hash(tuple(keys))] if is_text else keys, 100, 0, 0)
    placement = Placement(prompt._replace(conversation_key=None if is_text else keys[0]), has_store=False)
    cluster.dispatcher.submit(placement)
    cluster.read_done(placement)  # This has the dispatcher place it.
    return placement


def spread_of(placements):
    return sorted(Counter(each.answering_engine.id for each in placements).values())


@pytest.mark.parametrize("is_text", [False, True], ids=["messages", "text"])
@pytest.mark.parametrize("are_alike", [False, True], ids=["sampled", "greedy"])
def test_rollouts_of_one_prompt_spread_at_every_turn(cluster_of, is_text, are_alike):
    cluster = cluster_of("colocated")
    histories = [[1] for _ in range(32)]
    for turn in range(1, 4):
        placements = [send(cluster, list(history), is_text) for history in histories]
        assert spread_of(placements)[-1] <= 24
        for rollout, (history, placement) in enumerate(zip(histories, placements, strict=True)):
            cluster.release(placement)
            history.append(1000 * turn + (0 if are_alike else rollout))


@pytest.mark.parametrize("is_text", [False, True], ids=["messages", "text"])
def test_a_next_turn_stays_on_a_busy_engine_and_a_lone_repeat_on_an_idle_one(cluster_of, is_text):
    cluster = cluster_of("colocated")
    first = send(cluster, [1], is_text)
    cluster.release(first)
    assert send(cluster, [1], is_text).engines == first.engines
    for _ in range(30):
        cluster.place_on(Placement(prompt_of(100, 0), False), first.placed_on)
    assert send(cluster, [1, 2], is_text).engines == first.engines


@pytest.mark.parametrize(("shape", "holder"), [("pair", "d0"), ("colocated", "c1"), ("mixed", "d0")])
def test_a_stored_responses_turn_jumps_neither_the_queues_limit_nor_a_higher_class(cluster_of, shape, holder):
    async def scenario():
        cluster = cluster_of(shape, beta_tokens=1)
        plan = cluster.dispatcher.plan
        switches = plan.switches.model_copy(update={"placement": "balanced"})
        cluster.follow(plan.model_copy(update={"switches": switches}))
        outcomes = []

        async def ask(priority, is_pinned):
            placement = Placement(prompt_of(5000, 0), cluster.has_store, priority)
            if is_pinned:
                placement.pin_to(EngineId(holder, 0))
            try:
                await cluster.place(placement, QueueLimits(requests=4, wait_s=60))
                outcomes.append(placement.answering_engine.id.instance if is_pinned else "high")
                await asyncio.sleep(0.01)
            except Rejection as rejection:
                outcomes.append(rejection.status)
            finally:
                cluster.release(placement)

        # The policy holds a colocated pool's requests back only while every engine is busy.
        busy = Placement(prompt_of(5000, 0), cluster.has_store)
        if other := cluster.load_of(EngineId("c0", 0)):
            cluster.place_on(busy, {"colocated": other})
        await asyncio.gather(*(ask(0, True) for _ in range(10)), ask(1, False))
        cluster.release(busy)
        assert_empty(cluster.dispatcher)
        return outcomes

    outcomes = asyncio.run(scenario())
    assert outcomes.count(429) == 6
    assert [each for each in outcomes if each != 429] == [holder, "high", holder, holder, holder]
