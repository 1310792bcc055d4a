"""The adaptive policy, part by part."""

import pytest

from tests.support import TURNS, play
from tests.twin.ledgers import small_dispatcher
from twin.scheduling.engine_map import EngineId
from twin.scheduling.ledger import NodeLoad
from twin.scheduling.policies.finish_time import EarliestFinish
from twin.scheduling.ticket import Ticket
from twin.simulator.retries import READ_TIMEOUT_S
from twin.specs.policy import SchedulerSettings

STEADY = {"workload__tool_s": 5, "workload__duration_s": 80}


def reader(queued_tokens, rate):
    return NodeLoad((), read_queue_tokens=queued_tokens, read_bytes_per_s=rate)


@pytest.mark.parametrize(
    ("prefill", "decode", "split", "expected"),
    [
        (reader(0, 1), reader(0, 1), True, 3200),
        (reader(0, 1), reader(0, 3), True, 4800),
        (reader(3200, 1), reader(0, 1), True, 4800),
        (reader(6400, 1), reader(0, 1), True, 6400),
        (reader(10**6, 1), reader(10**6, 1), True, 0),
        (reader(0, 1), reader(6400, 4), False, 6400),
        (reader(10**6, 1), reader(0, 0), True, 0),
    ],
    ids=["even", "by rate", "by queue", "no sooner", "too little gain", "longer but faster", "down"],
)
def test_a_read_goes_where_it_finishes_soonest(prefill, decode, split, expected):
    policy = EarliestFinish(SchedulerSettings(split_reads=split), block_tokens=64)
    assert policy.choose(6400, prefill, decode).decode_tokens == expected


def test_kept_turns_pass_the_queue_only_so_often():
    dispatcher = small_dispatcher(
        prefill_nodes=1, engines_per_node=1, capacity=100, keep_in="hbm", overtakes=2
    )
    dispatcher.submit(running := Ticket(100, 0))
    dispatcher.submit(waiting := Ticket(100, 0))
    dispatcher.dispatch()
    order = []
    for _ in range(3):
        dispatcher.finished(running)
        dispatcher.submit(Ticket(100, 90, retained_by=EngineId("d0", 0)))
        [running] = dispatcher.dispatch()
        order.append("waiting" if running is waiting else running.read_reason)
    assert order == ["decode retains the KV, so nothing is read"] * 2 + ["waiting"]


@pytest.mark.parametrize(("think_s", "kept"), [(1, True), (31, False)])
def test_kv_is_kept_for_a_time(write, think_s, kept):
    result = play(policy="adaptive", trace=write("t.csv", f"{TURNS}a,6400,64,0,\na,7000,64,6464,{think_s}\n"))
    assert result.hit_tokens_by_tier["decode"] == 6464 * kept
    assert bool(sum(result.read_bytes.values())) != kept
    assert bool(result.kept_bytes) == kept


def test_a_split_read_takes_half_as_long(write):
    trace = write("t.csv", f"{TURNS}a,64000,2,64000,\n")
    whole, split = (play(policy="adaptive", trace=trace, policy__split_reads=each) for each in (False, True))
    assert split.ttft_phases_s["read"] == pytest.approx(whole.ttft_phases_s["read"] / 2)
    assert split.read_bytes["prefill"] == split.read_bytes["decode"] == whole.read_bytes["prefill"] / 2


def test_under_pressure_hbm_and_then_dram_each_add_throughput():
    """The paper's buffer of 80 GB is too small beside HBM to add anything, so this one is larger."""
    load = {"workload__agents": 1100, "cluster__decode__hardware__buffer_gb": 400, **STEADY}
    none, hbm, with_dram = (
        play(policy="adaptive", policy__keep_in=memory, **load).steady.requests_per_s
        for memory in ("none", "hbm", "hbm+dram")
    )
    assert hbm > 1.25 * none
    assert with_dram > 1.03 * hbm


def test_reads_move_away_from_a_nic_that_is_down_only_if_it_is_measured():
    down = {
        "faults": "[{kind: nic, node: decode-0, speed: 0}]",
        "workload__agents": 300,
        "policy__keep_in": "none",
    }
    steered, blind = (play(policy="adaptive", policy__steer=each, **down, **STEADY) for each in (True, False))
    assert steered.requests.failed == 0
    assert steered.requests.retries < blind.requests.retries / 10
    assert steered.steady.ttft_s.p99 < READ_TIMEOUT_S / 3
    assert blind.steady.ttft_s.p99 > READ_TIMEOUT_S
