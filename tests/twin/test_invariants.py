"""What holds for every cluster, policy and workload."""

import json
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import command, scenario_of
from twin import catalog
from twin.simulator.request import Completed
from twin.simulator.run import build
from twin.simulator.twin import Twin
from twin.workloads.load import LoadedWorkload, profile
from twin.workloads.trajectory import Trajectory, Turn


class Played(NamedTuple):
    twin: Twin
    done: Completed
    turns: int
    faults: int
    fullest_memory: float
    busiest_link: float


@st.composite
def turns(draw):
    tokens = draw(st.integers(0, 60_000) | st.sampled_from([1, 64, 400_000, 9_000_000]))
    return Turn(
        tokens, draw(st.integers(0, 400)), draw(st.integers(0, tokens)), draw(st.sampled_from([0, 0.5]))
    )


@st.composite
def faults(draw):
    node = {"node": draw(st.sampled_from(["prefill-0", "decode-0"]))}
    kinds = {
        "nic": node | {"speed": draw(st.sampled_from([0, 0.1]))},
        "node": node,
        "store": {"speed": 0.1},
        "flush": {},
    }
    kind = draw(st.sampled_from(list(kinds)))
    return {"kind": kind, "at_s": draw(st.floats(0, 3)), "for_s": draw(st.sampled_from([0.1, 20]))} | kinds[
        kind
    ]


@st.composite
def played(draw):
    scenario = scenario_of(
        draw(st.sampled_from(list(catalog.entries("scenarios")))),
        draw(st.sampled_from(list(catalog.entries("policies"))) | st.just("adaptive")),
        trace="given below",
        faults=json.dumps(draw(st.lists(faults(), max_size=3))),
        policy__second_path=draw(st.booleans()),
        cluster__prefill__hardware__buffer_gb=draw(st.sampled_from([3, 80])),
        cluster__decode__hardware__buffer_gb=draw(st.sampled_from([3, 80])),
        cluster__storage__gb_per_s=draw(st.sampled_from([10, 1000])),
    )
    lists = draw(st.lists(st.lists(turns(), min_size=1, max_size=4), min_size=1, max_size=12))
    trajectories = list(map(Trajectory, lists))
    twin = build(scenario, LoadedWorkload(trajectories, [0] * len(lists), *profile(trajectories), []))
    hosts, engines = twin.prefill.hosts + twin.decode.hosts, twin.prefill.engines + twin.decode.engines
    memories = [host.buffer for host in hosts] + [engine.hbm for engine in engines]
    links = [twin.store, *(link for h in hosts for link in (h.storage_rx, h.storage_tx, h.dram))]
    links += [link for engine in engines for link in (engine.pull, engine.push)]
    capacities, carried = np.array([link.capacity_bytes_per_s for link in links]), 0
    fullest = busiest = 0
    while not twin.clock.idle:
        step_s = 0.02 + twin.clock.now / 5
        twin.clock.run(until=twin.clock.now + step_s)
        before, carried = carried, np.array([link.carried_bytes(twin.clock.now) for link in links])
        busiest = max(busiest, *((carried - before) / step_s / capacities))
        fullest = max(fullest, *(memory.used_bytes / memory.capacity_bytes for memory in memories))
    assert not any(memory.held_share or memory.waiting for memory in memories)
    return Played(twin, twin.log.take(), sum(map(len, lists)), len(scenario.faults), fullest, busiest)


@given(played())
def test_every_request_completes_or_is_rejected_with_a_reason(run):
    assert (
        run.turns
        == run.twin.submitted
        == len(run.done.arrived_s) + run.twin.rejected.total() + run.twin.faults.failed
    )
    assert not any(
        group.queue or any(group.tokens) or group.unread_tokens
        for group in run.twin.dispatcher.scheduler.groups
    )
    assert all(reason.startswith("too long for a ") for reason in run.twin.rejected)


@given(played())
def test_no_link_exceeds_its_capacity_and_no_memory_its_size(run):
    assert run.busiest_link <= 1 + 1e-6
    assert run.fullest_memory <= 1


@given(played())
def test_phases_sum_to_latency(run):
    phases = np.array([times for _, times in run.done.phases_s()])
    assert (phases >= 0).all()
    assert phases.sum(axis=0) == pytest.approx(run.done.ttft_s)
    answer_s = np.nan_to_num(run.done.tpot_s) * (run.done.output_tokens - 1)
    assert run.done.ttft_s + answer_s == pytest.approx(run.done.finished_s - run.done.arrived_s)


@given(played())
def test_what_the_store_serves_is_what_hit_and_what_was_written(run):
    twin = run.twin
    hosts = twin.prefill.hosts + twin.decode.hosts
    read, written = (sum(getattr(h, way).booked_bytes for h in hosts) for way in ("storage_rx", "storage_tx"))
    token_bytes = twin.cluster.model.kv_bytes_per_token(twin.cluster.kv_dtype)
    stored_hits = run.done.hit_tokens.sum() - twin.paths.local_hit_tokens.total()
    assert twin.store.booked_bytes == read + written
    if not run.faults:
        assert read == (0 if twin.dispatcher.plan.switches.free_io else stored_hits * token_bytes)


def test_one_seed_gives_one_result_across_processes():
    def output(seed, hash_seed):
        arguments = f"simulate paper-660b --json --policy stock --set workload.agents=16 --set seed={seed}"
        return command("twinpath", *arguments.split(), PYTHONHASHSEED=hash_seed).stdout

    assert output(1, "1") == output(1, "2") != output(2, "1")
