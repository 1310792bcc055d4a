"""Workload classes: their priorities in the dispatcher and in engines, their SLOs, and their settings."""

import json
from collections import deque
from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import TURNS, scenario_of
from tests.twin.fleets import fleet, pool
from tests.twin.ledgers import small_dispatcher
from twin import InputError, load_scenario, simulate
from twin.scheduling.priority import Prioritised, enqueue
from twin.scheduling.ticket import Ticket


@dataclass(eq=False)
class Item(Prioritised):
    priority: int
    overtaken: int = field(default_factory=int)


def order_of(priorities, most_overtakes=2, started=0):
    queue = deque()
    for priority in priorities:
        enqueue(queue, Item(priority), most_overtakes, min(started, len(queue)))
    return [item.priority for item in queue]


def test_a_higher_class_goes_first_but_leaves_a_lower_one_its_turns():
    assert order_of([0, 0, 1]) == [1, 0, 0]
    assert order_of([0, 0, 0, 1, 1, 1, 1, 1]) == [1, 1, 0, 1, 1, 0, 1, 0]
    assert order_of([0, 0, 1], started=1) == [0, 1, 0]


@given(st.lists(st.integers(0, 3), max_size=60), st.integers(1, 4))
def test_each_class_keeps_its_own_order(priorities, most_overtakes):
    items = [Item(priority) for priority in priorities]
    queue = deque()
    for item in items:
        enqueue(queue, item, most_overtakes)
    assert sorted(queue, key=lambda item: item.priority) == sorted(items, key=lambda item: item.priority)


def test_the_lowest_of_three_classes_is_served_under_an_endless_flood():
    lowest = Item(0)
    queue = deque([lowest])
    served = []
    for _ in range(20):
        for priority in (1, 2, 2):
            enqueue(queue, Item(priority), most_overtakes=2)
        served.append(queue.popleft())
    assert lowest in served


@pytest.mark.parametrize("scarce", [{"capacity": 100}, {"beta": 50}], ids=["decode", "prefill"])
def test_the_dispatcher_places_the_higher_class_first(scarce):
    dispatcher = small_dispatcher(prefill_nodes=1, engines_per_node=1, class_overtakes=2, **scarce)
    tickets = [Ticket(100, 0, priority=priority) for priority in (0, 0, 0, 1, 1, 1)]
    order = []
    for ticket in tickets:
        dispatcher.submit(ticket)
        order += dispatcher.dispatch()
    for ticket in order:
        dispatcher.finished(ticket)
        order += dispatcher.dispatch()
    assert [ticket.priority for ticket in order] == [0, 1, 1, 0, 1, 0]


@pytest.fixture
def night(write):
    """Return a workload in which a few people arrive while a backlog of rollouts is worked off."""
    people = write("people.csv", TURNS + "".join(f"{number},1000,20,0,0\n" for number in range(20)))
    rollouts = write("rollouts.csv", TURNS + "".join(f"{number},6000,20,0,0\n" for number in range(120)))

    def workload(priority):
        slo = {"ttft_s": 5, "tpot_s": 2}
        return {
            "classes": [
                {"name": "people", "priority": priority, "trace": str(people), "rate": 0.5, "slo": slo},
                {"name": "rollouts", "trace": str(rollouts), "slo": {"ttft_s": 200, "tpot_s": 2}},
            ]
        }

    return workload


@pytest.mark.parametrize(
    "cluster",
    [
        {"colocated": pool()},
        {"colocated": pool(), "policy": "prefill-only"},
        {"prefill": pool(), "decode": pool()},
        {"prefill": pool(), "decode": pool(), "policy": "dualpath", "storage": {}},
    ],
    ids=["colocated", "colocated and balanced", "stock", "dualpath"],
)
def test_priority_shields_people_from_rollouts_and_each_is_judged_by_its_own_slo(night, cluster):
    equal = simulate(fleet(night(priority=0), **cluster))
    first = simulate(fleet(night(priority=1), **cluster))
    assert first.classes["people"].ttft_s.mean < equal.classes["people"].ttft_s.mean / 8
    assert first.classes["rollouts"].jct_s < 1.1 * equal.jct_s
    assert [each.requests.completed for each in first.classes.values()] == [20, 120]
    assert [each.slo.met for each in equal.classes.values()] == [False, True]
    assert (equal.slo.met, first.slo.met) == (False, True)
    assert equal.slo.attainment == pytest.approx((20 * equal.classes["people"].slo.attainment + 120) / 140)


def test_a_full_engine_preempts_the_lower_class_even_if_it_is_older(write):
    trace = write("turns.csv", f"{TURNS.strip()},start_s\nfirst,10,1,0,0,0\nlong,1000,1500,0,0,START\n")
    classes = [
        {
            "name": name,
            "priority": priority,
            "trace": str(write(name, trace.read_text().replace("START", at))),
        }
        for name, priority, at in [("people", 1, "2"), ("rollouts", 0, "1")]
    ]
    result = simulate(fleet({"classes": classes}, colocated=pool(hbm_tokens=4000)))
    assert [each.requests.preempted for each in result.classes.values()] == [0, 1]
    assert result.requests.preempted == 1


def test_two_traces_do_not_share_blocks_by_the_accident_of_their_ids(write):
    def trace(name, second_s):
        rows = [{"timestamp": 0, "hash_ids": [99]}, {"timestamp": 1000 * second_s, "hash_ids": [1, 2]}]
        lengths = [{"input_length": 512 * len(row["hash_ids"]), "output_length": 2} for row in rows]
        return str(write(name, "\n".join(json.dumps(a | b) for a, b in zip(rows, lengths, strict=True))))

    classes = [{"name": "a", "trace": trace("a.jsonl", 5)}, {"name": "b", "trace": trace("b.jsonl", 10)}]
    assert simulate(fleet({"classes": classes}, colocated=pool(), storage={})).tokens["hit"] == 0


def test_one_class_plays_as_the_same_workload_with_none():
    keys = {"preset": "agent-32k", "agents": 4, "tool_s": 1}
    alone = simulate(fleet(keys, colocated=pool()))
    as_class = simulate(fleet({"classes": [keys | {"name": "all"}]}, colocated=pool()))
    assert as_class.classes["all"].ttft_s == alone.ttft_s
    assert alone.classes == {}


def test_a_class_keeps_its_requests_when_another_is_removed_and_like_classes_differ():
    def tokens(*classes):
        classes = [{"name": name, "preset": preset, "agents": 2} for name, preset in classes]
        return [
            each.tokens for each in simulate(fleet({"classes": classes}, colocated=pool())).classes.values()
        ]

    _, second, third = tokens(("a", "agent-48k"), ("b", "agent-32k"), ("c", "agent-32k"))
    (alone,) = tokens(("b", "agent-32k"))
    assert alone["input"] == second["input"] != third["input"]


def test_a_class_s_trace_is_relative_to_its_file_and_settings_name_the_class(write):
    trace = write("fleet/turns.csv", TURNS + "a,100,2,0,0\n")
    classes = "[{name: people, trace: turns.csv}, {name: rollouts, preset: agent-32k}]"
    cluster = "{model: qwen3-32b, colocated: {nodes: 1, hardware: hgx-h200}}"
    path = write("fleet/fleet.yaml", f"cluster: {cluster}\nworkload: {{classes: {classes}}}\n")
    people, rollouts = load_scenario(path, settings=["workload.classes.rollouts.agents=7"]).workload.classes
    assert (people.trace, rollouts.agents) == (str(trace), 7)
    assert load_scenario(path, settings=["workload.classes.rollouts=none"]).workload.classes == (people,)
    with pytest.raises(InputError, match="nothing is named 'rollout'; the names are people, rollouts"):
        load_scenario(path, settings=["workload.classes.rollout.agents=7"])


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        (
            "{preset: agent-64k, classes: [{name: a, preset: agent-32k}]}",
            "preset has no effect beside classes",
        ),
        ("{preset: null, classes: [{name: a}]}", "classes.0: give either preset or trace"),
        ("{preset: null, classes: [{preset: agent-32k}]}", "classes.0.name: must be given"),
        (
            "{preset: null, classes: [{name: a, trace: a}, {name: a, trace: b}]}",
            "two classes have the name a",
        ),
        ("{preset: null, classes: [{name: a, classes: [{name: b, trace: b}]}]}", "classes of its own"),
    ],
)
def test_classes_that_make_no_sense_are_refused(workload, message):
    with pytest.raises(InputError, match=message):
        scenario_of(workload=workload)
