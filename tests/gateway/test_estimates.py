"""The gateway's estimates of a prompt's tokens and of its cache hit, in process."""

import asyncio
import base64
import json
from random import Random

import pytest

from agents.gateway.apis.completions import CHAT, COMPLETIONS
from agents.gateway.apis.messages import MESSAGES
from agents.gateway.apis.responses import RESPONSES
from agents.gateway.bodies import Body
from agents.gateway.p2p_monitor import RETRY_AFTER_S, P2pMonitor
from agents.gateway.served import ServedRequest
from agents.gateway.tokens import prefixes
from agents.gateway.tokens.calibration import calibrate
from agents.gateway.tokens.content import IMAGE_TOKENS
from agents.gateway.tokens.prefixes import PrefixIndex
from tests.gateway.placing import prompt_of

SENTENCE = "the cat sat on the mat and then it ran off "
"""Any tokenizer makes one token of each of these eleven words."""
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = [{"name": f"tool_{number}", "description": SENTENCE * 45} for number in range(20)]
TOOLS_BY_API = {
    CHAT: [{"type": "function", "function": tool | {"parameters": SCHEMA}} for tool in TOOLS],
    MESSAGES: [tool | {"input_schema": SCHEMA} for tool in TOOLS],
    RESPONSES: [tool | {"type": "function", "parameters": SCHEMA} for tool in TOOLS],
}
IMAGE = base64.b64encode(Random(0).randbytes(1_500_000)).decode()


def look_up(index, fields, api=CHAT, client=0):
    body = Body.parse(json.dumps({"model": "m", "max_tokens": 1} | fields).encode())
    api.tidy(body)
    return index.look_up(body, api.prompt_of(body), client)


def chat(*contents, **fields):
    roles = ["user", "assistant"] * len(contents)
    messages = [{"role": role, "content": content} for role, content in zip(roles, contents, strict=False)]
    return {"messages": messages} | fields


def test_a_next_turn_is_expected_to_hit_what_the_engine_counted():
    index, first = PrefixIndex(), SENTENCE * 700
    index.learn(look_up(index, chat(first)), 10_000, 0)
    second = look_up(index, chat(first, SENTENCE * 100))
    assert second.hit_tokens == 10_000
    assert second.tokens == pytest.approx(11_100, abs=100)
    for apart in {"model": "other"}, {"cache_salt": "s"}, {"lora_path": "adapter"}:
        assert look_up(index, chat(first, "b", **apart)).hit_tokens == 0


@pytest.mark.parametrize("api", TOOLS_BY_API, ids=lambda api: api.name)
def test_tools_and_the_system_prompt_count_alike_in_every_api(api):
    system = SENTENCE * 200
    fields = {
        CHAT: {"messages": [{"role": "system", "content": system}, {"role": "user", "content": "Hi"}]},
        MESSAGES: chat("Hi", system=[{"type": "text", "text": system}]),
        RESPONSES: {"instructions": system, "input": "Hi"},
    }[api]
    assert look_up(PrefixIndex(), fields, api).tokens == pytest.approx(2200, rel=0.1)
    with_tools = look_up(PrefixIndex(), fields | {"tools": TOOLS_BY_API[api]}, api)
    assert with_tools.tokens == pytest.approx(2200 + 20 * (495 + 45), rel=0.1)


@pytest.mark.parametrize(
    ("api", "block"),
    [
        (CHAT, {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE}"}}),
        (MESSAGES, {"type": "image", "source": {"type": "base64", "data": IMAGE}}),
        (MESSAGES, {"type": "tool_result", "content": [{"type": "image", "source": {"data": IMAGE}}]}),
        (RESPONSES, {"type": "input_image", "image_url": f"data:image/png;base64,{IMAGE}"}),
    ],
    ids=["chat", "messages", "a tool's result", "responses"],
)
def test_an_image_has_a_cost_of_its_own_and_still_tells_prompts_apart(api, block):
    def asked(block):
        fields = chat([block])
        return look_up(PrefixIndex(), fields | {"input": fields["messages"]}, api)

    assert asked(block).tokens == pytest.approx(IMAGE_TOKENS, abs=60)
    another = json.loads(json.dumps(block).replace(IMAGE[:20], "another"))
    assert asked(another).keys != asked(block).keys


def test_token_ids_are_counted_exactly():
    ids = Random(0).choices(range(150_000), k=5000)
    assert look_up(PrefixIndex(), {"prompt": ids}, COMPLETIONS).tokens == 5000


@pytest.mark.parametrize("shares_the_tools", [False, True])
def test_no_clients_traffic_changes_anothers_estimate(shares_the_tools):
    ours = chat(SENTENCE * 1400, tools=TOOLS_BY_API[CHAT])
    alone = look_up(PrefixIndex(), ours, client=1)
    theirs = chat("Hi", tools=TOOLS_BY_API[CHAT][0 if shares_the_tools else 5 :])
    index = PrefixIndex()
    for _ in range(50):  # The engine counts far more than was expected, and never has any of it cached.
        index.learn(look_up(index, theirs, client=2), 1_000_000, 0)
    after = look_up(index, ours, client=1)
    assert after.tokens == pytest.approx(alone.tokens, rel=0.01)
    assert after.hit_tokens == after.seen_tokens


def test_what_claude_code_changes_between_turns_does_not_hide_the_prefix():
    def turn(number, *contents):
        header = {"type": "text", "text": f"x-anthropic-billing-header: cch={number}"}
        newest = [{"type": "text", "text": contents[-1], "cache_control": {"type": "ephemeral"}}]
        return chat(*contents[:-1], newest, system=[header, {"type": "text", "text": SENTENCE}])

    index = PrefixIndex()
    first = look_up(index, turn(1, SENTENCE * 300), MESSAGES)
    index.learn(first, 3333, 0)
    second = look_up(index, turn(2, SENTENCE * 300, "Done.", "Thanks"), MESSAGES)
    assert (second.seen_tokens, second.conversation_key) == (3333, first.conversation_key)


def test_a_turn_that_follows_a_stored_response_is_as_long_as_all_before_it():
    index = PrefixIndex()
    first = look_up(index, {"input": "Hi"}, RESPONSES)
    index.learn_response(first.key_of_response("resp_1"), 5000)
    second = look_up(index, {"input": SENTENCE * 10, "previous_response_id": "resp_1"}, RESPONSES)
    assert second.seen_tokens == 5000
    assert second.tokens == pytest.approx(5110, abs=20)


def test_calibration_finds_a_template_that_leaves_tools_out_and_survives_a_refusal():
    async def count(body):
        texts = [message["content"] for message in body.get("messages", ())]
        return len(body["prompt"].encode()) // 3 if "prompt" in body else 11 + 8 * len(texts)

    async def refuse_tools(body):
        return None if "tools" in body else await count(body)

    costs = asyncio.run(calibrate(count))
    assert (costs.tool_scale, costs.tool_list_tokens) == (0, 0)
    assert (costs.message_tokens, costs.conversation_tokens) == (7, 11)
    assert asyncio.run(calibrate(refuse_tools)).tool_scale == 1


def test_misses_lower_the_estimate_and_silence_does_not():
    index, body = PrefixIndex(), chat("a" * 30_000)
    for cached, least, most in (None, 10_000, 10_000), (0, 0, 500):
        for _ in range(40):
            index.learn(look_up(index, body), 10_000, cached)
        assert least <= look_up(index, body).hit_tokens <= most


def test_memory_is_bounded_and_starts_outlive_ends(monkeypatch):
    monkeypatch.setattr(prefixes, "MAX_CHUNKS", 50)
    index = PrefixIndex()
    for number in range(30):
        index.learn(look_up(index, chat(SENTENCE * 80, f"{number} " * 9000)), None, None)
    assert len(index) == 50
    assert 800 < look_up(index, chat(SENTENCE * 80, "0 " * 9000)).hit_tokens < 1000


def after(prefill_cached, decode_cached):
    delivery = P2pMonitor()
    for _ in range(10):
        for read_tokens, cached in (0, prefill_cached), (5000, decode_cached):
            reads = {"prefill": 5000 - read_tokens, "decode": read_tokens}
            delivery.add(ServedRequest(prompt_of(5000, 5000), reads, 5000, cached, 1, True, 0, 0, 0, 0))
    delivery.review(0)
    return delivery


def test_the_second_path_is_blamed_only_for_its_own_misses_and_gets_another_try():
    assert not after(5000, 5000).failure
    assert not after(0, 0).failure
    failed = after(5000, 0)
    assert "50,000 tokens" in failed.failure
    assert not failed.review(RETRY_AFTER_S - 1)
    assert failed.review(RETRY_AFTER_S)
    assert failed.failure is None
