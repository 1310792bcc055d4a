"""The packer of prefill passes, and its steady-state form."""

from collections import deque
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import scenario_of
from twin.cost.batches import PrefillBatch
from twin.cost.instance import InstanceCost
from twin.cost.packing import CHUNK_STEP_TOKENS, PassLimits, full_batch, pack, reusable_tokens
from twin.specs.traffic import MeanPrompt

HOST_TOKEN_S = 1e-6


def prefill_cost(scenario):
    cluster = scenario_of(scenario, cluster__calibration__prompt_token_s=f"{HOST_TOKEN_S:f}").cluster
    return InstanceCost.of(cluster, "prefill")


COST = prefill_cost("paper-qwen32b")
attention_s = COST.attention.prefill_s


@dataclass
class Prompt:
    input_tokens: int
    computed_tokens: int = 0
    started: bool = False


def make_pass(cost, limits, queue):
    """Pack a pass, and advance the queue as the packer's callers do."""
    packed = pack(cost, limits, queue)
    for chunk in packed.chunks:
        prompt = queue[0]
        prompt.started = True
        prompt.computed_tokens += chunk
        if prompt.computed_tokens == prompt.input_tokens:
            queue.popleft()
    return packed


def test_the_prompt_that_overflows_the_tokens_gives_a_chunk_and_none_overtakes_it():
    packed = pack(COST, PassLimits(1000), [Prompt(700, 100), Prompt(900), Prompt(1)])
    assert packed.chunks == [600, 400]
    assert packed.tokens == 1000


def test_the_prompt_that_overflows_the_quota_is_cut_to_whole_steps():
    quota_s = attention_s(0, 100) + attention_s(30_000, 300)
    packed = pack(COST, PassLimits(16384, quota_s), [Prompt(100), Prompt(35_000, 30_000), Prompt(1)])
    assert packed.chunks == [100, 256]


def test_only_an_empty_pass_may_exceed_the_quota():
    limits = PassLimits(16384, quota_s=attention_s(0, 10))
    assert pack(COST, limits, [Prompt(35_000, 30_000)]).chunks == [CHUNK_STEP_TOKENS]
    assert pack(COST, limits, [Prompt(30_005, 30_000)]).chunks == [5]
    assert pack(COST, limits, [Prompt(5), Prompt(35_000, 30_000)]).chunks == [5]


def test_the_host_works_on_the_whole_prompt_with_its_first_chunk():
    queue = deque([Prompt(5000, 3000)])
    first = make_pass(COST, PassLimits(1000), queue)
    second = make_pass(COST, PassLimits(1000), queue)
    assert first.prompts_s == pytest.approx(attention_s(3000, 1000) + 5000 * HOST_TOKEN_S)
    assert second.prompts_s == pytest.approx(attention_s(4000, 1000))
    assert not queue


def test_a_prompt_that_is_all_cached_still_computes_its_last_token():
    assert reusable_tokens(640, 640) == 639
    assert reusable_tokens(640, 576) == 576


def test_an_instances_batch_has_its_busiest_engines_figures_and_the_total():
    many_short = pack(COST, PassLimits(16384), [Prompt(10), Prompt(10), Prompt(10)])
    one_long = pack(COST, PassLimits(16384), [Prompt(500)])
    batch = PrefillBatch()
    batch.add_engine(one_long)
    batch.add_engine(many_short)
    assert (batch.tokens, batch.all_tokens, batch.sequences) == (500, 530, 3)
    assert batch.prompts_s == one_long.prompts_s


@given(
    st.lists(st.tuples(st.integers(0, 60_000), st.integers(1, 5000)), max_size=8),
    st.integers(100, 16384),
    st.floats(1e-4, 1),
)
def test_every_new_token_is_computed_once_within_the_limits(lengths, batch_tokens, quota_s):
    queue = deque(Prompt(cached + new, cached) for cached, new in lengths)
    computed = 0
    while queue:
        contexts = [prompt.computed_tokens for prompt in queue]
        packed = make_pass(COST, PassLimits(batch_tokens, quota_s), queue)
        assert 0 < packed.tokens <= batch_tokens
        if packed.tokens > CHUNK_STEP_TOKENS:
            assert sum(map(attention_s, contexts, packed.chunks)) <= quota_s * (1 + 1e-9)
        computed += packed.tokens
    assert computed == sum(new for _, new in lengths)


@pytest.mark.parametrize("scenario", ["paper-qwen32b", "paper-27b"])
@pytest.mark.parametrize(
    ("prompt", "limits"),
    [
        (MeanPrompt(3000, 0), PassLimits(16384)),
        (MeanPrompt(40_000, 0), PassLimits(16384)),
        (MeanPrompt(32_700, 32_270), PassLimits(16384)),
        (MeanPrompt(32_700, 32_270), PassLimits(16384, quota_s=0.1)),
        (MeanPrompt(60_000, 50_000), PassLimits(16384, quota_s=0.1)),
    ],
)
def test_the_steady_state_form_agrees_with_the_packer(scenario, prompt, limits):
    cost = prefill_cost(scenario)
    prompts = 1000
    queue = deque(Prompt(prompt.input_tokens, prompt.hit_tokens) for _ in range(prompts))
    passes = 0
    seconds = 0
    while queue:
        packed = make_pass(cost, limits, queue)
        batch = PrefillBatch()
        for _ in range(cost.layout.dp):
            batch.add_engine(packed)
        passes += 1
        seconds += cost.prefill_pass(batch).seconds

    steady = full_batch(cost, limits, prompt)
    packed_tokens = prompts * (prompt.input_tokens - prompt.hit_tokens) / passes
    # The packer rounds a chunk down to whole steps, and its last pass is not full.
    assert steady.tokens == pytest.approx(packed_tokens, rel=0.03, abs=2 * CHUNK_STEP_TOKENS)
    assert steady.sequences / cost.prefill_pass(steady).seconds == pytest.approx(prompts / seconds, rel=0.05)
