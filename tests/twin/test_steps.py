"""The formulas for a prefill pass, a decode step and a mixed step, and the closed forms on top of them."""

import subprocess
import sys

import pytest

from tests.support import ROOT, scenario_of
from twin.cost.batches import DecodeBatch, PrefillBatch
from twin.cost.instance import InstanceCost
from twin.cost.throughput import decode_batch
from twin.specs.traffic import MeanRequest
from twin.specs.workload import Slo

PROMPTS = PrefillBatch(tokens=2000, all_tokens=9000, sequences=3, prompts_s=0.01)
RUNNING = DecodeBatch(sequences=40, all_sequences=500, attention_s=0.004)


def cost_of(role="decode", drafts=0, **settings):
    scenario = scenario_of("paper-660b", cluster__mtp__draft_tokens=drafts, **settings)
    return InstanceCost.of(scenario.cluster, role)


def figures(step):
    return step.seconds, step.nic_bytes, step.nic_collectives


@pytest.mark.parametrize("drafts", [0, 3])
def test_a_mixed_step_with_nothing_running_is_a_prefill_pass(drafts):
    cost = cost_of(drafts=drafts)
    assert figures(cost.mixed_step(PROMPTS, DecodeBatch(0, 0, 0))) == figures(cost.prefill_pass(PROMPTS))


@pytest.mark.parametrize("drafts", [0, 3])
def test_a_mixed_step_with_no_prompts_is_a_decode_step_outside_a_cuda_graph(drafts):
    free_launches = cost_of(drafts=drafts, cluster__calibration__launch_s=0)
    step = free_launches.decode_step(*RUNNING)
    assert figures(free_launches.mixed_step(PrefillBatch(), RUNNING)) == pytest.approx(figures(step))
    assert cost_of(drafts=drafts).mixed_step(PrefillBatch(), RUNNING).seconds > step.seconds


def test_a_mixed_step_reads_the_weights_once_for_both_kinds_of_work():
    cost = cost_of()
    prefill_s = cost.prefill_pass(PROMPTS).seconds
    decode_s = cost.decode_step(*RUNNING).seconds
    assert max(prefill_s, decode_s) < cost.mixed_step(PROMPTS, RUNNING).seconds < prefill_s + decode_s


def test_a_remembered_batch_size_takes_each_steps_own_attention():
    cost = cost_of()
    cost.decode_step(40, 500, 0.5)
    assert figures(cost.decode_step(*RUNNING)) == figures(cost_of().decode_step(*RUNNING))


def test_drafts_add_attention_only_where_arithmetic_is_the_limit():
    def growth(scenario):
        plain, drafting = (
            InstanceCost.of(scenario_of(scenario, cluster__mtp__draft_tokens=drafts).cluster, "decode")
            for drafts in (0, 3)
        )
        return drafting.decode_attention_s(2000) / plain.decode_attention_s(2000)

    assert growth("paper-qwen32b") == 1  # 5 query heads share each KV head
    assert growth("paper-660b") > 2  # 128 query heads share one latent


def test_the_largest_decode_batch_meets_the_slo_with_no_room_to_spare():
    capacity = decode_batch(cost_of(), MeanRequest(2000, 0, 500), Slo(tpot_s=0.05))
    assert 0.0499 < capacity.tpot_s <= 0.05


def test_the_closed_form_rates_do_not_load_scipy():
    """The control plane's tick uses them for thresholds and scaling advice."""
    script = (
        "import sys, twin\n"
        "from twin.cost.throughput import estimate_capacity\n"
        "from twin.specs.traffic import MeanRequest\n"
        "estimate_capacity(twin.load_scenario('paper-660b'), MeanRequest(2000, 0, 500))\n"
        "sys.exit('scipy' in sys.modules)\n"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0
