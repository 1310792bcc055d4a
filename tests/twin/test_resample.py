"""A resampled trace differs from the real one as another sample of the same traffic would."""

import json
from statistics import fmean

import pytest

from tests.support import TURNS, scenario_of
from twin.errors import InputError
from twin.workloads.load import load_workload

SYSTEM_PROMPT = [0]


def conversations(write, count=60, turns=4, stamped=True):
    """Each request is a row of its own, so only block ids tell which conversation it continues."""
    rows = []
    for number in range(count):
        for turn in range(turns):
            blocks = SYSTEM_PROMPT + [1000 * (number + 1) + block for block in range(4 * (turn + 1))]
            row = {"input_length": 512 * len(blocks), "output_length": 5 + number, "hash_ids": blocks}
            rows.append(row | {"timestamp": 1000 * number + 7100 * turn})
    rows.sort(key=lambda row: row["timestamp"] if stamped else row.pop("timestamp"))
    return write("t.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def loaded(trace, **settings):
    return load_workload(scenario_of(trace=trace, **settings))


def hit_rate(load):
    return load.traffic.hit_tokens / load.traffic.input_tokens


def outputs(load):
    return [turn.output_tokens for turn in load.turns()]


@pytest.mark.parametrize("stamped", [True, False])
def test_a_resampled_trace_gains_no_hits_and_loses_few(write, stamped):
    trace = conversations(write, stamped=stamped)
    real = hit_rate(loaded(trace))
    drawn = [hit_rate(loaded(trace, workload__resample=True, seed=seed)) for seed in range(1, 9)]
    assert max(drawn) <= real
    assert fmean(drawn) > real - 0.02


def test_a_resampled_trace_keeps_its_times_and_is_fixed_by_its_seed(write):
    trace = conversations(write)
    real = loaded(trace)
    one, again, other = (loaded(trace, workload__resample=True, seed=seed) for seed in (1, 1, 2))
    assert one.starts_s == real.starts_s
    assert outputs(one) == outputs(again)
    assert len({sum(outputs(each)) for each in (real, one, other)}) == 3


@pytest.mark.parametrize(("multiple", "trajectories"), [(2.5, 10), (0.5, 2), (0.01, 1)])
def test_the_load_of_a_batch_is_its_number_of_trajectories(write, multiple, trajectories):
    trace = write("t.csv", TURNS + "".join(f"{number},900,5,0,\n" for number in range(4)))
    assert len(loaded(trace, workload__trace_load=multiple).trajectories) == trajectories


def test_a_doubled_batch_does_not_hit_on_its_first_copy(write):
    trace = conversations(write, stamped=False)
    doubled = loaded(trace, workload__trace_load=2)
    assert len(doubled.turns()) == 480
    assert hit_rate(doubled) == pytest.approx(hit_rate(loaded(trace)))


def test_the_load_of_a_stamped_trace_is_its_speed(write):
    trace = conversations(write)
    assert loaded(trace, workload__trace_load=2).starts_s == loaded(trace, workload__time_scale=2).starts_s


def test_only_a_trace_can_be_resampled():
    with pytest.raises(InputError, match="the workload plays none"):
        scenario_of(workload__resample=True)
