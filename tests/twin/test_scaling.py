import pytest

from tests.support import scenario_of
from twin.control.scaling import ScalingInputs, advise
from twin.specs.scaling import Scaling
from twin.telemetry.aggregates import ClusterAggregate
from twin.telemetry.figures import figures_of

SCENARIO = scenario_of()


def advice_over(
    seconds,
    uncached=4000,
    running=100,
    nic_use=0.01,
    requests=50,
    outage=None,
    drained=0,
    layouts=1,
    starting=0,
    **scaling,
):
    """Return the advice after that long under a steady load, with eight instances in each pool."""
    aggregate = ClusterAggregate()
    prefill = aggregate.pool("prefill")
    prefill.engines.requests.add(requests)
    prefill.engines.prompt_tokens.add(requests * 20_000)
    prefill.engines.hit_rate.add(requests * (20_000 - uncached), out_of=requests * 20_000)
    prefill.nodes.storage_nic_use.add(nic_use)
    decode = aggregate.pool("decode")
    decode.engines.generated_tokens.add(requests * 200)
    decode.engines.running.add(running)
    limits = Scaling(batch_ceiling=10, **scaling)
    advice = None
    inputs = ScalingInputs(
        SCENARIO.cluster,
        SCENARIO.policy,
        SCENARIO.slo,
        limits,
        figures_of(aggregate, 1),
        "none",
        {"prefill": 8, "decode": 8},
        {"prefill": drained},
        outage,
        layouts_per_instance={"prefill": layouts, "decode": layouts},
        starting={"decode": starting},
    )
    for now in range(0, seconds + 1, 10):
        advice = advise(inputs, now, advice)
    return advice


def test_prefill_follows_uncached_tokens_and_decode_its_ceiling():
    assert advice_over(0, uncached=16_000).prefill.needed > 2 * advice_over(0, uncached=2000).prefill.needed
    assert advice_over(0, running=640).decode.needed == 640 / (8 * 10) / 0.8


def test_fewer_instances_are_needed_if_each_has_more_ranks_than_the_layout():
    small, large = (advice_over(0, uncached=16_000, running=640, layouts=layouts) for layouts in (1, 2))
    assert (small.decode.needed, large.decode.needed) == (10, 5)
    assert large.prefill.needed == (small.prefill.needed + 1) // 2 < small.prefill.needed


def test_advice_is_bounded_and_moves_in_steps_once_the_need_has_lasted():
    assert [advice_over(seconds, running=6400, nic_use=0.75).decode.advised for seconds in (20, 30)] == [
        8,
        10,
    ]
    assert [advice_over(seconds).decode.advised for seconds in (290, 300)] == [8, 6]
    assert advice_over(30, running=6400, most_instances=9).decode.needed == 9
    assert advice_over(300, fewest_instances=7).decode.advised == 7


def test_a_pool_whose_storage_nics_are_needed_is_not_shrunk():
    assert advice_over(300, uncached=100).prefill.advised < 8
    assert advice_over(300, uncached=100, nic_use=0.75).prefill.advised == 8


def test_a_pool_with_room_gives_its_nodes_to_one_without():
    advice = advice_over(30, uncached=100, running=6400)
    assert (advice.swap_from, advice.prefill.advised, advice.decode.advised) == ("prefill", 6, 10)


def test_the_nics_of_drained_nodes_do_not_dilute_the_load():
    assert advice_over(0, uncached=100, nic_use=0.375, drained=8).prefill.needed == 8


def test_an_idle_pool_shrinks_once_it_has_been_idle_for_long_enough():
    assert advice_over(290, requests=0, running=0).decode.advised == 8
    advice = advice_over(300, requests=0, running=0)
    assert (advice.decode.needed, advice.decode.advised, advice.prefill.advised) == (1, 6, 6)


def test_engines_that_hold_requests_and_answer_none_are_not_idle():
    advice = advice_over(600, requests=0)
    assert (advice.decode.needed, advice.decode.advised, advice.prefill.advised) == (None, 8, 8)


def test_no_traffic_is_no_reason_to_shrink_while_the_router_is_down():
    advice = advice_over(600, requests=0, running=0, outage="the router does not answer")
    assert (advice.decode.needed, advice.decode.advised, advice.prefill.advised) == (None, 8, 8)
    assert "the router does not answer" in advice.decode.reason


@pytest.mark.parametrize(
    ("requests", "output_tokens", "queued", "needed"),
    [
        (0.1, 0, 0, 1),
        (0, 30, 0, 1),
        (0, 0, 5, None),
        (20, 0, 0, None),
        (0, None, 0, None),
        (None, 0, 0, None),
    ],
)
def test_half_a_request_is_a_trickle_but_a_queue_or_silence_is_unknown(
    requests, output_tokens, queued, needed
):
    aggregate = ClusterAggregate()
    aggregate.pool("prefill").engines.requests.add(requests)
    aggregate.pool("decode").engines.generated_tokens.add(output_tokens)
    aggregate.queued["dead_engines"].add(queued)
    figures = figures_of(aggregate, 1)
    instances = {"prefill": 2, "decode": 2}
    inputs = ScalingInputs(
        SCENARIO.cluster, SCENARIO.policy, SCENARIO.slo, Scaling(), figures, "none", instances
    )
    assert [pool.needed for pool in advise(inputs, 0, None).pools.values()] == [needed, needed]


def test_a_pod_that_is_starting_is_advised_at_once_if_the_load_needs_it_and_only_then():
    busy = advice_over(0, running=10_000, starting=3).decode
    assert (busy.instances, busy.advised) == (8, 11)
    assert advice_over(0, running=1, starting=3).decode.advised == 8
