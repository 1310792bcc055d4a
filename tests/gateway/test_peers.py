"""Two gateways' dispatchers, which see each other's load only as it is reported."""

from collections import Counter

import pytest

from agents.gateway.placement import Placement
from agents.gateway.serving_cluster import ServingCluster
from agents.gateway.tokens.prefixes import Prompt
from benchmarks.pools import plan_for
from tests.gateway.emulated import declare
from tests.gateway.placing import prompt_of
from tests.twin.ledgers import assert_empty
from twin.scheduling.engine_map import EngineId
from twin.scheduling.peers import own_loads


@pytest.fixture
def gateways(tmp_path):
    def two_of(shape):
        _, fleet = declare(tmp_path, shape)
        return [ServingCluster(fleet, plan_for(fleet)) for _ in range(2)]

    return two_of


def submit(gateway, conversation, tokens=10_000):
    prompt = Prompt([conversation], tokens, 0, 0, conversation_key=conversation)
    placement = Placement(prompt, gateway.has_store)
    gateway.dispatcher.submit(placement)
    gateway.prefilled(placement)  # This places it, if it can be placed.
    gateway.prefilled(placement)
    return placement


def report(one, other):
    one.set_peer_loads([own_loads(other.dispatcher.ledger)])
    other.set_peer_loads([own_loads(one.dispatcher.ledger)])


def placed_counts(*gateways):
    return [len(gateway.dispatcher.placed) for gateway in gateways]


def test_an_idle_peer_costs_no_room_and_two_busy_ones_settle_on_even_shares(gateways):
    first, second = gateways("pair")
    report(first, second)
    for conversation in range(100):
        submit(first, conversation)
    assert placed_counts(first) == [9]  # A decode engine holds 100,000 tokens.
    report(first, second)
    for conversation in range(100):
        submit(second, conversation)
    for _ in range(20):
        report(first, second)
        for gateway in first, second:
            gateway.release(next(iter(gateway.dispatcher.placed)))
    assert min(placed_counts(first, second)) >= 4
    assert sum(placed_counts(first, second)) <= 9


def test_a_prompt_larger_than_a_gateways_share_is_not_starved_by_a_busy_peer(gateways):
    first, second = gateways("pair")
    for conversation in range(20):
        submit(first, conversation)
    report(first, second)
    assert submit(second, 0, tokens=80_000).engines


def test_both_send_a_conversation_to_one_engine_and_conversations_spread(gateways):
    pair = gateways("colocated")
    report(*pair)
    homes = Counter()
    for conversation in range(200):
        placements = [submit(gateway, conversation * 7919) for gateway in pair]
        [home] = {placement.answering_engine.id for placement in placements}
        homes[home] += 1
        for gateway, placement in zip(pair, placements, strict=True):
            gateway.release(placement)
    assert min(homes.values()) > 80


def test_a_conversation_avoids_a_home_that_the_peer_has_overloaded(gateways):
    first, second = gateways("colocated")
    report(first, second)
    crowded = EngineId("c0", 0)
    for _ in range(30):
        first.place_on(Placement(prompt_of(10_000, 0), False), {"colocated": first.load_of(crowded)})
    report(first, second)
    assert crowded not in {submit(second, conversation).answering_engine.id for conversation in range(2, 12)}


def test_a_peers_load_is_not_reported_back_and_goes_with_the_peer(gateways):
    first, second = gateways("pair")
    submit(first, 0)
    report(first, second)
    assert own_loads(second.dispatcher.ledger) == []
    second.set_peer_loads([])
    assert_empty(second.dispatcher)
