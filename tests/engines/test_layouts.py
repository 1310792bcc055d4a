"""Other models, data parallelism, and sides that differ. Each test starts engines of its own."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.ports import free_ports
from benchmarks.real.engine import connector_option
from benchmarks.stack import Stack, eventually
from tests.engines.rig import (
    NO_PREFIX_CACHE,
    TOLERANCE,
    Pair,
    Rise,
    cached_of,
    check,
    start_engines,
    tokens,
    whole_blocks,
)

SPAWNED_WORKERS = {"VLLM_ENABLE_V1_MULTIPROCESSING": "1", "VLLM_PLUGINS": ""}
"""Without the plugin that forks, the connector must also work in processes that start from nothing."""
SHORT = ["--max-model-len", 1024]
EXACT_MLA = ["--attention-backend", "CPU_MLA", "--compilation-config", '{"custom_ops": ["none"]}']
"""With vLLM's CPU kernel for RoPE, even a plain MLA engine's prefill and decode differ by 5e-3.

On a host with AMX it would also choose a back end that has no FP32.
"""
FIELD_NOTES = " ".join(f"On day {day} the river stood at {day * 7 % 23} feet." for day in range(1, 21))


@pytest.fixture
def stack():
    with Stack() as stack:
        yield stack


def side_spec(stack, role, model, options=(), environment=(), dp=1):
    connector = connector_option(role, stack.folder / "store", buffer_gb=0.2, port=free_ports(dp))
    options = [*connector, NO_PREFIX_CACHE, "-dp", dp, "--api-server-count", 1, *options]
    return role, model, options, "127.0.0.1", dict(environment)


def start_pair(stack, model, prefill_options, decode_options, environment=()):
    """Start a pair, and a plain engine that is laid out as decode is."""
    plain, prefill, decode = start_engines(
        stack,
        ("plain", model, [NO_PREFIX_CACHE, *decode_options]),
        side_spec(stack, "prefill", model, prefill_options, environment),
        side_spec(stack, "decode", model, decode_options, environment),
    )
    return plain, Pair(stack, model, prefill, decode)


@pytest.mark.parametrize(
    ("model", "block_tokens", "prefill_tp", "decode_tp"), [("gqa", 128, 2, 1), ("mla", 16, 1, 2)]
)
def test_kv_crosses_between_different_tensor_parallelisms(stack, model, block_tokens, prefill_tp, decode_tp):
    exact = EXACT_MLA if model == "mla" else []
    plain, pair = start_pair(stack, model, ["-tp", prefill_tp, *exact], ["-tp", decode_tp, *exact])
    for path in "prefill", "split", "retained":
        prompt = tokens(520, path)
        reply = check(pair.gateway(path), plain, prompt)
        pair.settle()
        computed = Rise(pair.decode, "prompt_tokens_by_source_total", source="local_compute")
        prompt += reply["choices"][0]["token_ids"] + tokens(130, "more")
        assert cached_of(check(pair.gateway(path), plain, prompt)) == 512
        assert computed() == len(prompt) % block_tokens
    for path in "local", "decode", "retained":
        assert pair.prefill.metric("dualpath_loaded_bytes_total", path=path)
    assert not pair.prefill.metric("dualpath_failures_total") + pair.decode.metric("dualpath_failures_total")


def test_engines_with_different_keys_answer_rightly_and_the_gateway_names_the_key(stack, plain):
    def spec(role):
        connector = connector_option(role, stack.folder / "store")
        return role, "gqa", connector, "127.0.0.1", {"TWINPATH_CONNECTOR_KEY": f"the key of {role}"}

    sides = start_engines(stack, spec("prefill"), spec("decode"))
    pair = Pair(stack, "gqa", *sides)
    gateway = pair.gateway("prefill")  # decode never reads, so only its handoffs can fail
    [log] = [process.log for name, process in stack.processes.items() if "gateway" in name]

    def is_reported_under_traffic():
        check(gateway, plain, tokens(300, "locked out"))
        return "has another TWINPATH_CONNECTOR_KEY" in log.read_text()

    eventually(is_reported_under_traffic)
    pair.settle()


def test_each_data_parallel_rank_has_a_connector_of_its_own(stack, plain):
    specs = [side_spec(stack, role, "gqa", dp=2) for role in ("prefill", "decode")]
    pair = Pair(stack, "gqa", *start_engines(stack, *specs), dp=2)
    for path in "split", "retained":
        gateway = pair.gateway(path)

        def converse(prompt, gateway=gateway):
            check(gateway, plain, prompt, 30)
            return cached_of(check(gateway, plain, prompt + tokens(130, "more")))

        prompts = [tokens(1100, f"{path} {number}") for number in range(6)]
        with ThreadPoolExecutor(len(prompts)) as clients:
            assert set(clients.map(converse, prompts)) == {1024}
    pair.settle()
    for rank in "01":
        assert pair.prefill.metric("dualpath_loaded_bytes_total", engine=rank)
        assert pair.decode.metric("dualpath_read_bytes_total", engine=rank)
        assert pair.decode.metric("dualpath_retained_fed_bytes_total", engine=rank)
    assert not pair.prefill.metric("dualpath_failures_total") + pair.decode.metric("dualpath_failures_total")


def test_a_chat_with_smollm2_gives_a_plain_engines_answers(stack):
    plain, pair = start_pair(stack, "smollm2", SHORT, SHORT, environment=SPAWNED_WORKERS)
    messages = [{"role": "system", "content": FIELD_NOTES}]
    known = 0
    for question in "What are these notes about?", "How high was it on day 3?", "And on day 4?":
        messages.append({"role": "user", "content": question})
        body = {"messages": messages, "max_tokens": 6, "temperature": 0, "logprobs": True}
        reply, expected = (
            client.post("/v1/chat/completions", json=body).raise_for_status().json()
            for client in (pair.gateway("split"), plain.http)
        )
        ours, theirs = (
            [token["logprob"] for token in each["choices"][0]["logprobs"]["content"]]
            for each in (reply, expected)
        )
        assert ours == pytest.approx(theirs, abs=TOLERANCE)
        assert reply["choices"][0]["message"]["content"] == expected["choices"][0]["message"]["content"]
        assert cached_of(reply) >= whole_blocks(known)
        known = reply["usage"]["prompt_tokens"]
        messages.append({"role": "assistant", "content": reply["choices"][0]["message"]["content"]})
        pair.settle()
    assert all(engine.metric("dualpath_read_bytes_total") for engine in (pair.prefill, pair.decode))
