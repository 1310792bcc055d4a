"""The two read paths, their limits, and what shares them."""

import pytest

from tests.support import TURNS, play, scenario_of
from twin import bottleneck_free_range, gb_per_pflop, load_model, simulate
from twin.cost.batches import PrefillBatch
from twin.cost.instance import InstanceCost
from twin.simulator.run import build
from twin.specs.hardware import Hardware
from twin.workloads.load import load_workload


def rereading(write, agents, tokens=64_000, turns=6, output=2):
    """Turns that are all cache, so that moving KV is nearly all that there is to do."""
    rows = "".join(f"{agent},{tokens},{output},{tokens},\n" * turns for agent in range(agents))
    return write("turns.csv", TURNS + rows)


def crossings(write, policy, agents):
    """Per hit byte of one request: storage NIC, compute NIC reads and writes, and DRAM, for each side."""
    scenario = scenario_of("paper-27b", policy, rereading(write, agents, turns=1))
    twin = build(scenario, load_workload(scenario))
    twin.clock.run(until=1e6)
    size = 64_000 * scenario.cluster.model.kv_bytes_per_token("mixed")
    counts = []
    for pool in twin.hardware.pools.values():
        engines = pool.engines.values()
        for parts, link in (
            (pool.nodes, "storage_rx"),
            (engines, "pull"),
            (engines, "push"),
            (pool.nodes, "dram"),
        ):
            counts.append(sum(getattr(part, link).booked_bytes for part in parts) / size)
    return counts


def test_bytes_are_conserved_on_every_hop_of_both_paths(write):
    by_prefill, one_of_each = crossings(write, "dualpath", 1), crossings(write, "dualpath", 2)
    assert by_prefill == [1, 2, 1, 2, 0, 1, 2, 2]
    assert [both - one for both, one in zip(one_of_each, by_prefill, strict=True)] == [0, 0, 1, 0, 1, 2, 1, 3]


def test_full_blocks_are_written_back(write):
    result = play(trace=write("turns.csv", TURNS + "a,1000,100,640,\n"))
    assert result.write_bytes == (1088 - 640) * load_model("ds-27b").kv_bytes_per_token("mixed")


def test_the_second_path_does_not_help_a_slow_store(write):
    slow = {"trace": rereading(write, 64), "cluster__storage__gb_per_s": 10}
    one, two = (play(policy=policy, **slow) for policy in ("prefill-only", "dualpath"))
    assert two.bottleneck_resource == "store"
    assert two.jct_s == pytest.approx(one.jct_s, rel=0.03)


def test_a_result_warns_of_its_latencies_only_when_a_shared_link_is_crowded(write):
    def warnings(**settings):
        return " ".join(play(trace=rereading(write, 64), **settings).warnings)

    assert "crowded (the shared store's bandwidth at" in warnings(cluster__storage__gb_per_s=10)
    assert "crowded" not in warnings()  # The storage NICs are the limit, and read for one request at a time.


def test_each_step_of_the_ablation_helps():
    steps = [
        {},
        {"policy__loading": "layerwise"},
        {"policy__preset": "dualpath"},
        {"policy__preset": "oracle"},
    ]
    jcts = [play("paper-qwen32b", "basic", **step).jct_s for step in steps]
    assert jcts == sorted(jcts, reverse=True)


def test_the_papers_example_of_the_bottleneck_free_range():
    assert bottleneck_free_range(Hardware(preset="hgx-h800")) == pytest.approx((1 / 7, 7 / 2))
    assert bottleneck_free_range(Hardware(preset="hgx-h800", storage_nics=5)) is None


@pytest.mark.parametrize(
    ("prefill", "decode", "limits"),
    [
        (1, 1, {"prefill_storage_nic", "decode_storage_nic"}),
        (1, 6, {"prefill_compute_nic"}),
        (4, 1, {"decode_compute_nic"}),
    ],
)
def test_the_simulator_meets_the_same_limits_without_being_told(write, prefill, decode, limits):
    node = "{preset: hgx-h800, compute_nic_gbps: 20, storage_nic_gbps: 40, buffer_gb: 2000}"
    result = play(
        trace=rereading(write, 600, tokens=32_000),
        cluster__calibration="{preset: spec-sheet, storage_efficiency: 1, nic_efficiency: 1}",
        cluster__prefill=f"{{nodes: {prefill}, hardware: {node}}}",
        cluster__decode=f"{{nodes: {decode}, hardware: {node}}}",
        policy__beta_s=100,
    )
    assert result.bounds.bottleneck_free_pd_range == pytest.approx((1 / 3, 3 / 2))
    assert result.bottleneck_resource in limits
    storage_use = min(result.use.mean["prefill_storage_nic"], result.use.mean["decode_storage_nic"])
    assert (storage_use > 0.85) == (prefill == decode)


@pytest.mark.parametrize(("name", "paper"), [("qwen3-235b-a22b", (39, 60)), ("deepseek-v3.2", (13, 36))])
def test_gb_per_pflop(name, paper):
    model = load_model(name)
    ours = [
        gb_per_pflop(model, context, 429, model.kv_bytes_per_token("bf16") / 2) for context in (16384, 65536)
    ]
    assert ours == pytest.approx(paper, rel=0.15)


def test_without_lanes_kv_traffic_slows_decode(write):
    busy = {"trace": rereading(write, 256, output=50), "cluster__decode__hardware__storage_nics": 2}
    lanes, shared = (play("paper-660b", policy__lanes=on, **busy) for on in (True, False))
    assert shared.tpot_s.p50 > 1.15 * lanes.tpot_s.p50


def test_a_lone_requests_phases_are_what_the_hardware_takes(write):
    """The request reads 64,000 tokens over a 400 Gb/s NIC, and prefills 640 more."""
    trace = write("turns.csv", TURNS + "a,64640,2,64000,\n")
    calibration = "{preset: spec-sheet, storage_efficiency: 0.8, request_s: 0.25}"
    scenario = scenario_of(trace=trace, cluster__calibration=calibration)
    phases_s = simulate(scenario).ttft_phases_s
    read_bytes = 64_000 * scenario.cluster.model.kv_bytes_per_token("mixed")
    cost = InstanceCost.of(scenario.cluster, "prefill")
    compute_s = cost.prefill_pass(PrefillBatch(640, 640, 1, cost.attention.prefill_s(64_000, 640))).seconds
    load_s = read_bytes / (50e9 * scenario.cluster.calibration.nic_efficiency)
    assert phases_s["schedule"] == pytest.approx(0.25)
    assert phases_s["read_wait"] == phases_s["prefill_wait"] == 0
    assert phases_s["read"] == pytest.approx(read_bytes / 40e9)
    # The NIC also reads 28 of the 30 layers to send them to decode, before the last layer has been loaded.
    nic_s = load_s * (1 + 28 / 30 * 64_640 / 64_000)
    assert phases_s["prefill"] == pytest.approx(nic_s + compute_s / 30, rel=0.01)


def test_every_turn_waits_for_the_front_end(write):
    trace = rereading(write, agents=1, turns=4)
    quick, slow = (play(trace=trace, cluster__calibration__request_s=delay_s) for delay_s in (0.1, 0.6))
    assert slow.ttft_s.mean - quick.ttft_s.mean == pytest.approx(0.5)
    assert slow.jct_s - quick.jct_s == pytest.approx(4 * 0.5)


def test_small_layer_blocks_pay_for_their_submission(write):
    small = {"trace": rereading(write, 32), "cluster__storage__block_tokens": 1}
    rdma, cuda = (play(policy__copy_with=how, **small) for how in ("rdma", "cuda"))
    assert play(policy="prefill-only", policy__copy_with="cuda", **small).use.mean["prefill_submit"] > 0.75
    assert cuda.jct_s > 4 * rdma.jct_s > 4 * play(trace=small["trace"]).jct_s
