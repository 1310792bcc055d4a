"""An emulated engine waits for as long as the cost model says."""

import asyncio
from types import SimpleNamespace

import pytest

from agents.emulator import timer
from agents.emulator.timer import EngineTimer, TimedRequest
from tests.support import scenario_of
from twin.cost.batches import DecodeBatch, PrefillBatch

FRONT_END_S = 0.25
SPEED = 2


@pytest.fixture
def waits(monkeypatch):
    """The timer's waits, in the cost model's seconds. None of them takes real time."""
    recorded = []

    async def record(seconds):
        recorded.append(seconds * SPEED)
        for _ in range(5):  # lets every request that is awake take its turn
            await asyncio.sleep(0)

    monkeypatch.setattr(timer, "_sleep", record)
    return recorded


def make_timer(role, drafts=0):
    settings = {"cluster__mtp__draft_tokens": drafts, "cluster__calibration__request_s": FRONT_END_S}
    cluster = scenario_of("paper-660b", **settings).cluster
    rank = SimpleNamespace(instance=SimpleNamespace(role=role), nodes=[SimpleNamespace(name="node")])
    return EngineTimer(cluster, [rank, rank], {"node": None}, SPEED)


def serve(engine, *requests):
    """Run the engine until the coroutines end, and return their results."""

    async def main():
        stepping = asyncio.create_task(engine.run())
        try:
            return await asyncio.wait_for(asyncio.gather(*requests), timeout=30)
        finally:
            stepping.cancel()

    return asyncio.run(main())


async def answer(engine, request, output_tokens):
    return [tokens async for tokens in engine.decode(request, output_tokens)]


def chunk_batch(cost, cached, new, host_tokens=0):
    prompts_s = cost.attention.prefill_s(cached, new) + host_tokens * cost.calibration.prompt_token_s
    return PrefillBatch(tokens=new, all_tokens=new, sequences=1, prompts_s=prompts_s)


def test_a_long_prompt_waits_for_the_front_end_once_and_is_computed_in_chunks(waits):
    engine = make_timer("prefill")
    serve(engine, engine.prefill(TimedRequest(rank=0, tokens=40_000, cached_tokens=4000)))
    chunks = [
        chunk_batch(engine.cost, 4000, 16384, host_tokens=40_000),
        chunk_batch(engine.cost, 20_384, 16384),
        chunk_batch(engine.cost, 36_768, 3232),
    ]
    assert waits == pytest.approx([FRONT_END_S, *(engine.cost.prefill_pass(each).seconds for each in chunks)])
    assert not engine.waiting


def test_each_rank_has_its_own_limit(waits):
    engine = make_timer("prefill")
    serve(engine, *(engine.prefill(TimedRequest(rank, tokens=16384)) for rank in (0, 1)))
    batch = chunk_batch(engine.cost, 0, 16384, host_tokens=16384)
    batch.all_tokens *= 2
    assert waits == pytest.approx([FRONT_END_S, FRONT_END_S, engine.cost.prefill_pass(batch).seconds])


def test_a_step_attends_once_for_each_draft_and_does_not_wait_for_the_front_end(waits):
    engine = make_timer("decode", drafts=3)
    [steps] = serve(engine, answer(engine, TimedRequest(rank=0, tokens=30_000), output_tokens=6))
    assert steps == [1, 2, 3]
    attention_s = [engine.cost.attention.decode_s(context, queries=4) for context in (30_001, 30_003)]
    assert waits == pytest.approx([engine.cost.decode_step(1, 1, each).seconds for each in attention_s])


def test_a_prompt_shares_a_step_with_the_running_requests(waits):
    engine = make_timer("decode")
    serve(engine, answer(engine, TimedRequest(0, tokens=100), 3), engine.prefill(TimedRequest(0, tokens=500)))
    running = DecodeBatch(1, 1, engine.cost.decode_attention_s(102))
    mixed = engine.cost.mixed_step(chunk_batch(engine.cost, 0, 500, host_tokens=500), running)
    assert waits[-1] == pytest.approx(mixed.seconds)


def test_priority_orders_the_prompts_that_have_not_begun(waits):
    engine = make_timer("prefill")
    finished = []

    async def prefill(name, tokens, queue_order):
        await engine.prefill(TimedRequest(rank=0, tokens=tokens, queue_order=queue_order))
        finished.append(name)

    async def arrive_during_a_long_prompt():
        begun = asyncio.create_task(prefill("begun", 10 * 16384, 5))
        while len(waits) < 2:
            await asyncio.sleep(0)
        await asyncio.gather(begun, prefill("low", 16384, 1), prefill("high", 16384, 0))

    serve(engine, arrive_during_a_long_prompt())
    assert finished == ["begun", "high", "low"]


def test_a_request_that_is_cancelled_between_chunks_leaves_the_queue(waits):
    engine = make_timer("prefill")

    async def give_up():
        prefill = asyncio.create_task(engine.prefill(TimedRequest(rank=0, tokens=160_000)))
        while len(waits) < 2:
            await asyncio.sleep(0)
        prefill.cancel()
        await engine.prefill(TimedRequest(rank=0, tokens=10))

    serve(engine, give_up())
    assert not engine.waiting
    assert len(waits) == 4  # the front end and one pass, for each request
