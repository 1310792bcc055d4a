"""One engine with `kv_both` and a folder, as a plain storage tier, while its weights change."""

import shutil

import pytest

from benchmarks.real.engine import MODELS, connector_option
from benchmarks.stack import eventually
from tests.engines.rig import (
    NO_PREFIX_CACHE,
    cached_of,
    check,
    complete,
    logprobs_of,
    require_engines,
    start_engines,
    tokens,
    wait_until_idle,
)

STORE_BLOCKS = 40


@pytest.fixture(scope="module")
def engines(stack):
    require_engines()
    shutil.copytree(MODELS / "gqa", stack.folder / "model")
    connector = connector_option("colocated", stack.folder / "store", store_gb=STORE_BLOCKS * 2**20 / 1e9)
    return start_engines(
        stack,
        ("plain", "gqa", [NO_PREFIX_CACHE]),
        ("colocated", stack.folder / "model", [*connector, NO_PREFIX_CACHE]),
    )


@pytest.fixture
def plain(engines):
    return engines[0]


@pytest.fixture
def engine(engines):
    return engines[1]


def cached_now(engine, plain, prompt):
    reply = check(engine.http, plain, prompt)
    wait_until_idle(engine)
    return cached_of(reply)


def reload_weights(model, *engines):
    for engine in engines:
        engine.post(
            "/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": str(MODELS / model)}}
        )


def restart(engine):
    engine.process.kill()
    engine.process.start()
    engine.wait_until_ready()


def test_the_store_is_a_tier_of_the_prefix_cache_and_keeps_to_its_limit(stack, engine, plain):
    prompts = [tokens(1100, number) for number in range(7)]
    for prompt in prompts:
        assert cached_now(engine, plain, prompt) == 0
    eventually(lambda: len(list((stack.folder / "store").iterdir())) <= STORE_BLOCKS)
    assert engine.metric("dualpath_evicted_bytes_total")
    assert cached_now(engine, plain, prompts[-1]) == 1024
    assert cached_now(engine, plain, prompts[0]) == 0
    assert engine.metric("prompt_tokens_cached_by_source_total", source="disk") == 1024


def test_several_samples_and_prompt_log_probabilities_work(engine, plain):
    prompt = tokens(300, "samples")
    cached_now(engine, plain, prompt)
    for fields in {"n": 3, "temperature": 1, "seed": 1}, {"echo": True}:
        reply, expected = (complete(each.http, prompt, **fields) for each in (engine, plain))
        assert logprobs_of(reply)[1:] == pytest.approx(logprobs_of(expected)[1:], abs=1e-3)
    wait_until_idle(engine)


def test_a_reset_of_external_caches_ends_the_use_of_every_block(engine, plain):
    prompt = tokens(600, "reset")
    assert [cached_now(engine, plain, prompt) for _ in range(2)] == [0, 512]
    assert engine.post("/reset_prefix_cache?reset_external=true")["success"]
    assert [cached_now(engine, plain, prompt) for _ in range(2)] == [0, 512]


def test_old_blocks_are_not_used_after_an_update_in_place_that_nobody_announces(engine, plain):
    prompt = tokens(600, "reinforcement learning")
    assert [cached_now(engine, plain, prompt) for _ in range(2)] == [0, 512]
    reload_weights("gqa-retrained", engine, plain)
    assert [cached_now(engine, plain, prompt) for _ in range(2)] == [0, 512]
    reload_weights("gqa", engine, plain)
    assert cached_now(engine, plain, prompt) == 512


def test_blocks_outlive_a_restart_but_not_a_new_checkpoint_at_the_same_path(stack, engine, plain):
    prompt = tokens(600, "restart")
    assert cached_now(engine, plain, prompt) == 0
    restart(engine)
    assert cached_now(engine, plain, prompt) == 512

    shutil.copy(MODELS / "gqa-retrained/model.safetensors", stack.folder / "model")
    restart(engine)
    reload_weights("gqa-retrained", plain)
    assert cached_now(engine, plain, prompt) == 0


def test_an_adapter_shares_no_blocks_with_the_base_model_or_with_its_own_earlier_version(stack):
    """CPU LoRA computes in BF16, so a hit is compared with the same engine's cold answer, and loosely."""
    connector = connector_option("colocated", stack.folder / "adapted", layerwise=False)
    options = [*connector, NO_PREFIX_CACHE, "--enable-lora", "--dtype", "bfloat16"]
    [engine] = start_engines(
        stack, ("adapted", "gqa", options, "127.0.0.1", {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"})
    )
    prompt = tokens(300, "adapter")
    adapter = {"lora_name": "tuned", "lora_path": str(stack.folder / "adapter")}

    def cached_twice(model):
        replies = []
        for _ in range(2):
            replies.append(complete(engine.http, prompt, 1, model=model))
            wait_until_idle(engine)
        assert logprobs_of(replies[1]) == pytest.approx(logprobs_of(replies[0]), abs=0.1)
        return list(map(cached_of, replies))

    assert cached_twice("model") == [0, 256]
    shutil.copytree(MODELS / "adapter", adapter["lora_path"])
    engine.http.post("/v1/load_lora_adapter", json=adapter).raise_for_status()
    assert cached_twice("tuned") == [0, 256]

    shutil.copytree(MODELS / "adapter-retrained", adapter["lora_path"], dirs_exist_ok=True)
    engine.http.post("/v1/load_lora_adapter", json=adapter | {"load_inplace": True}).raise_for_status()
    assert cached_twice("tuned") == [0, 0]
    engine.http.post("/v1/unload_lora_adapter", json={"lora_name": "tuned"}).raise_for_status()
    engine.http.post("/v1/load_lora_adapter", json=adapter).raise_for_status()
    assert cached_twice("tuned") == [0, 256]
