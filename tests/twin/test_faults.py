import pytest

from tests.support import TURNS, play, scenario_of
from twin import InputError

LOAD = {
    "cluster__prefill__nodes": 2,
    "cluster__decode__nodes": 2,
    "workload__agents": 300,
    "workload__tool_s": 3,
}


def under(fault, policy="dualpath", **settings):
    return play(policy=policy, faults=f"[{{at_s: 20, {fault}}}]", workload__duration_s=60, **LOAD | settings)


def ttft_between(result, since_s, until_s):
    pairs = zip(result.use.times_s, result.timeline.ttft_s, strict=True)
    return max(ttft_s for at, ttft_s in pairs if since_s < at <= until_s and ttft_s)


@pytest.mark.parametrize(
    "fault",
    [
        "kind: store, speed: 0.01, for_s: 10",
        "kind: burst, agents: 200, for_s: 5",
        "kind: nic, node: prefill-0, speed: 0.02, for_s: 10",
    ],
)
def test_latency_rises_during_a_fault_and_falls_after_it(fault):
    result = under(fault, "prefill-only", cluster__storage__gb_per_s=1000)
    assert ttft_between(result, 20, 36) > 3 * max(ttft_between(result, 10, 20), ttft_between(result, 50, 60))
    assert result.requests.completed == result.requests.submitted


def test_a_slowed_store_is_named_as_the_limit():
    assert under("kind: store, speed: 0.01", cluster__storage__gb_per_s=1000).bottleneck_resource == "store"


@pytest.mark.parametrize("policy", ["stock", "adaptive"])
def test_a_flush_empties_every_tier(policy):
    result = under("kind: flush", policy)
    misses = result.tokens["input"] - result.tokens["hit"]
    assert misses > 300 * 20_000


@pytest.mark.parametrize("node", ["prefill-1", "decode-1"])
@pytest.mark.parametrize("policy", ["basic", "adaptive"])
def test_requests_on_a_lost_node_are_retried_or_else_fail(node, policy):
    retried, failed = (
        under(f"kind: node, node: {node}, for_s: 20", policy, policy__retries=n).requests for n in (1, 0)
    )
    assert (retried.failed, retried.completed) == (0, retried.submitted)
    assert failed.failed == retried.retries > 0
    assert failed.completed + failed.failed == failed.submitted


def test_requests_wait_while_a_whole_side_is_away():
    result = under("kind: node, node: decode-0, for_s: 15", cluster__decode__nodes=1)
    assert result.ttft_s.max > 15
    assert result.requests.completed == result.requests.submitted


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("kind: node, node: decode-0", "would never end"),
        ("kind: node, node: gpu-7", "names the node gpu-7"),
        ("kind: nic, node: decode-0", "needs node and speed"),
        ("kind: flush, speed: 1", "takes no speed"),
        ("kind: store, speed: 0", "0.01 or more"),
    ],
)
def test_a_fault_that_cannot_happen_is_refused(fault, message):
    with pytest.raises(InputError, match=message):
        scenario_of(faults=f"[{{{fault}}}]")


@pytest.mark.parametrize("capacity_gb", ["null", 1000])
def test_a_flush_during_a_turn_loses_the_history_before_it(write, capacity_gb):
    turns = write("turns.csv", TURNS + "a,6400,1000,6336,\na,7500,10,7360,\na,7600,10,7488,\n")
    result = play(trace=turns, faults="[{kind: flush, at_s: 1}]", cluster__storage__capacity_gb=capacity_gb)
    assert result.tokens["hit"] == 6336 + 0 + 7488
