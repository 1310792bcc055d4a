"""What a result says of itself: time in use, room for more load, a cold start, and its defaults."""

import pytest

from tests.support import TURNS, play
from tests.twin.fleets import fleet, pool
from twin import simulate
from twin.reporting.result_tables import sections
from twin.specs.workload import Slo

PAIR = {"prefill": pool(), "decode": pool()}
CLUSTERS = {
    "dualpath": PAIR | {"policy": "dualpath", "storage": {}},
    "stock": PAIR,
    "colocated": {"colocated": pool()},
}


def has(sentences, words):
    return any(words in sentence for sentence in sentences)


@pytest.mark.parametrize("name", CLUSTERS)
def test_prefill_s_utilisation_is_its_share_of_time_in_passes(write, name):
    """The agent always has a request under way, and none of its small passes is anywhere near full."""
    trace = write("turns.csv", TURNS + "a,1000,8,0,0\n" * 200)
    result = simulate(fleet({"trace": str(trace)}, **CLUSTERS[name]))
    pass_s = simulate(fleet({"trace": str(trace)}, colocated=pool())).ttft_phases_s["prefill"]
    assert result.use.mean["prefill_compute"] == pytest.approx(200 * pass_s / result.jct_s, rel=0.05)
    assert result.use.mean["prefill_compute"] > 0.3
    assert result.bottleneck_resource is None


@pytest.mark.parametrize("name", CLUSTERS)
def test_the_headroom_at_a_light_load_foretells_the_most_that_is_served(write, name):
    trace = write("turns.csv", TURNS + "".join(f"{number},3000,4,0,0\n" for number in range(600)))

    def run(rate):
        scenario = fleet({"trace": str(trace), "rate": rate}, **CLUSTERS[name])
        return simulate(scenario.model_copy(update={"slo": scenario.slo.model_copy(update={"tpot_s": 9})}))

    light = run(rate=1)
    overloaded = run(rate=20)
    assert light.headroom.requests_per_s == pytest.approx(overloaded.throughput.requests_per_s, rel=0.1)
    assert f"{light.headroom.load_ratio:.1f} times this load fits" in light.bottleneck
    assert overloaded.headroom.load_ratio == pytest.approx(1, abs=0.05)
    assert overloaded.bottleneck_resource == light.headroom.limited_by


def test_a_result_says_when_a_cold_start_dominates_it(write):
    rows = "".join(f"{n},20000,5,0,0\n" + f"{n},20100,5,19968,60\n" * 3 for n in range(12))
    trace = str(write("turns.csv", TURNS + rows))
    at_once = simulate(fleet({"trace": trace}, colocated=pool(dram_tokens=10**6)))
    spread = simulate(fleet({"trace": trace, "rate": 0.1}, colocated=pool(dram_tokens=10**6)))
    assert has(at_once.warnings, "dominated by a cold start: 12 trajectories start at once")
    assert not has(spread.warnings, "cold start")
    assert not has(play(workload__agents=64).warnings, "cold start")


def test_a_result_lists_the_defaults_that_it_rests_on_and_no_others():
    dualpath = play(workload__agents=4).assumptions
    assert has(dualpath, "The store delivers 7,257 GB/s (cluster.storage.gb_per_s)")
    assert has(dualpath, "a DRAM buffer of 80 GB (cluster.decode.hardware.buffer_gb)")
    assert not has(dualpath, "dram_cache_gb")
    assert not has(dualpath, "kv_dtype")
    assert has(play("paper-qwen32b", workload__agents=1).assumptions, "KV is cached in bf16")

    stock = play(policy="stock", workload__agents=4, cluster__storage__gb_per_s=100).assumptions
    assert has(stock, "a prefix cache of 512 GB in DRAM")
    assert not has(stock, "buffer_gb")
    assert not has(stock, "storage.gb_per_s")
    assert not has(play(policy="stock", workload__agents=4, cluster__storage="none").assumptions, "stor")


@pytest.mark.parametrize(
    ("cluster", "warning"),
    [
        ({"colocated": pool(), "policy": "dualpath"}, "have no effect: second_path, loading, local_cache"),
        (PAIR | {"policy": "dualpath"}, "no store, so second_path has no effect"),
        (PAIR | {"policy": "dualpath"}, "There is no store, and prefill has no prefix cache"),
        (PAIR | {"policy": {"preset": "stock", "peer_cache": True}}, "so peer_cache has no effect"),
        (PAIR | {"policy": {"split_reads": True}, "storage": {}}, "split_reads has no effect"),
        (PAIR | {"colocated": pool(), "policy": {"disaggregate_tokens": 0}}, "colocated pool served nothing"),
    ],
)
def test_a_setting_that_can_do_nothing_is_named(cluster, warning):
    assert has(simulate(fleet({"preset": "agent-32k", "agents": 1}, **cluster)).warnings, warning)


def steady(agents, tpot_s=0.05, **cluster):
    workload = {"preset": "agent-32k", "agents": agents, "duration_s": 120, "tool_s": 5}
    scenario = fleet(workload, **cluster)
    return simulate(scenario.model_copy(update={"slo": scenario.slo.model_copy(update={"tpot_s": tpot_s})}))


def test_a_steady_population_starts_as_warm_with_no_store_as_with_one():
    without, with_store = (steady(4, colocated=pool(nodes=4), storage=storage) for storage in ("none", {}))
    assert without.tokens["hit"] == without.reusable_tokens
    assert without.headroom.load_ratio == pytest.approx(with_store.headroom.load_ratio, rel=0.1)


def test_a_limit_on_running_requests_is_named():
    result = steady(12, colocated=pool(dram_tokens=10**6), policy={"batch_sequences": 2})
    assert result.bottleneck_resource == "colocated_sequences"
    assert "Raise policy.batch_sequences." in result.bottleneck


def test_a_missed_tpot_is_not_called_a_fit():
    overloaded = steady(10, tpot_s=0.022, colocated=pool(dram_tokens=10**6))
    assert overloaded.headroom.load_ratio < 1
    assert "TPOT misses its limit, because each step carries too much" in overloaded.bottleneck
    assert "as it would at any load" in steady(1, tpot_s=0.001, colocated=pool()).bottleneck


def test_a_run_that_loses_a_node_gives_no_headroom():
    assert (
        steady(2, colocated=pool(nodes=2), faults=[{"kind": "node", "node": "colocated-0"}]).headroom is None
    )


def test_a_thrashing_cache_comes_before_more_nodes():
    assert "larger prefix cache first" in steady(16, colocated=pool(hbm_tokens=80_000)).bottleneck
    roomy = pool(hbm_tokens=80_000, dram_tokens=10**6)
    assert "larger prefix cache" not in steady(16, colocated=roomy).bottleneck


def test_one_late_long_prompt_on_an_idle_cluster_is_no_backlog(write):
    rows = "".join(f"{n},{100_000 if n == 18 else 100},2,0,0,{100 * n}\n" for n in range(21))
    trace = write("turns.csv", f"{TURNS.strip()},start_s\n{rows}")
    assert not simulate(fleet({"trace": str(trace)}, colocated=pool())).steady.backlog_growing


def test_a_missed_ttft_on_an_idle_cluster_is_explained_and_qualifies_the_headroom(write):
    rows = "".join(f"{number},30000,2,0,0\n" for number in range(40))
    scenario = fleet({"trace": str(write("turns.csv", TURNS + rows)), "rate": 0.001}, colocated=pool())

    def run(ttft_s):
        return simulate(scenario.model_copy(update={"slo": Slo(ttft_s=ttft_s, tpot_s=9)}))

    missed = run(ttft_s=0.1)
    assert "TTFT misses its limit, and its longest part is computing the prompts" in missed.bottleneck
    assert "With no limit on TTFT" in missed.bottleneck
    assert "but the SLO is missed" in str(sections([missed]))
    met = run(ttft_s=60)
    assert "TTFT misses" not in met.bottleneck
    assert "but the SLO is missed" not in str(sections([met]))


def test_a_tpot_that_is_missed_only_after_warm_up_is_not_called_room(write):
    """Long prompts slow the answers of the one crowd that comes in the measured time."""
    header = "trajectory,input_tokens,output_tokens,hit_tokens,start_s\n"
    early = "".join(f"a{number},100,20,0,{number}\n" for number in range(400))
    late = "".join(f"b{number},30000,20,0,{600 + number % 2 * 200}\n" for number in range(10))
    trace = write("turns.csv", header + early + late + "c,100,20,0,1000\n")
    scenario = fleet({"trace": str(trace)}, colocated=pool())
    measured = simulate(scenario)
    limit_s = (measured.tpot_s.mean + measured.steady.tpot_s.mean) / 2
    result = simulate(scenario.model_copy(update={"slo": Slo(ttft_s=600, tpot_s=limit_s)}))
    assert result.slo.met
    assert "TPOT misses its limit" in result.bottleneck
    assert "load fits" not in result.bottleneck


def test_a_growing_backlog_is_not_called_room(write):
    """A crowd comes just before the arrivals end, and one agent then keeps the run going, nearly idle."""
    header = "trajectory,input_tokens,output_tokens,hit_tokens,start_s\n"
    starts_s = [*range(0, 300, 10), *[390] * 10, 400]
    rows = "".join(f"{number},30000,1,0,{start_s}\n" for number, start_s in enumerate(starts_s))
    trace = write("turns.csv", header + rows + "idle,100,20000,0,0\n" * 10)
    scenario = fleet({"trace": str(trace)}, colocated=pool(hbm_tokens=10**5))
    result = simulate(scenario.model_copy(update={"slo": Slo(ttft_s=0.1, tpot_s=9)}))
    assert result.bottleneck.startswith("The backlog grows, although nothing is full on average")
    assert "load fits" not in result.bottleneck
