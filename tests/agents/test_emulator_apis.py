"""The emulated engines speak each API as the real ones do, alone and in pairs, with no gateway."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import anthropic
import httpx
import openai
import pytest
from anthropic.types import Message
from openai.types.responses import Response

from agents.collectors.dialects import NAMES
from agents.collectors.engine import EngineReader
from agents.collectors.series import Scrape, parse
from agents.emulator.fleet import FIRST_SIDE_PORT, HOST
from agents.emulator.prefix_cache import PrefixCache
from agents.emulator.template import IMAGE_TOKENS
from benchmarks.pools import wait_until_healthy
from benchmarks.ports import free_ports
from benchmarks.stack import Stack, eventually
from tests.support import command

MODEL = "mine"
CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
MESSAGES = "/v1/messages"
RESPONSES = "/v1/responses"
POOL = {"nodes": 1, "hardware": "hgx-h200", "tp": 8, "kv_cache_tokens": 100_000}
MIXED = {"model": "qwen2.5-32b", "prefill": POOL, "decode": POOL, "colocated": POOL | {"nodes": 2}}
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
FUNCTION = {"name": "read", "description": "Read a file.", "parameters": SCHEMA}
CHAT_TOOLS = [{"type": "function", "function": FUNCTION}]
MESSAGES_TOOLS = [{"name": "read", "description": "Read a file.", "input_schema": SCHEMA}]
RESPONSES_TOOLS = [{"type": "function", "strict": False} | FUNCTION]
ARGUMENTS = {"path": "tok"}
TOO_LONG = "four" * 100_001


def write_scenario(folder, cluster):
    path = folder / "scenario.yaml"
    path.write_text(json.dumps({"cluster": cluster, "workload": {"preset": "agent-32k"}}))
    return path


class Fleet:
    """A mixed cluster: a pair, and two colocated instances."""

    def __init__(self, stack, folder, engine, *options, storage="none"):
        self.engine = engine
        port = free_ports(4)
        scenario = write_scenario(folder, MIXED | {"storage": storage})
        arguments = [scenario, "--engine", engine, "--port", port, "--served-model-name", MODEL, *options]
        stack.start(f"emulator-{port}", "twinpath-agent", "emulate", *arguments)
        urls = [f"http://{HOST}:{port + number}" for number in range(4)]
        wait_until_healthy(*urls)
        clients = [httpx.Client(base_url=url, trust_env=False, timeout=60) for url in urls]
        self.prefill, self.decode, self.colocated, self.other = clients
        self.openai = openai.OpenAI(base_url=urls[2] + "/v1", api_key="none", max_retries=0)
        self.anthropic = anthropic.Anthropic(base_url=urls[2], api_key="none", max_retries=0)

    def through_pair(self, path, body):
        """Send a request as the engine's own router would, and return the answers of prefill and decode."""
        if self.engine == "vllm":
            leg = {"max_tokens": 1, "max_output_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}}
            first = self.prefill.post(path, json=body | leg)
            handover = {"kv_transfer_params": first.json()["kv_transfer_params"]}
            return first, self.decode.post(path, json=body | handover)
        room = {"bootstrap_host": HOST, "bootstrap_port": FIRST_SIDE_PORT}
        room["bootstrap_room"] = random.getrandbits(60)
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda side: side.post(path, json=body | room), (self.prefill, self.decode)))


@pytest.fixture(scope="module")
def stack():
    with Stack() as stack:
        yield stack


@pytest.fixture(scope="module", params=["vllm", "sglang"])
def fleet(stack, tmp_path_factory, request):
    return Fleet(stack, tmp_path_factory.mktemp("fleet"), request.param, "--speed", 1e6, "--response-store")


@pytest.fixture(scope="module", params=["vllm", "sglang"])
def slow_fleet(stack, tmp_path_factory, request):
    """Its engines run in real time, and admit three requests."""
    options = ["--max-queued-requests", 3, "--omit-prefill-cached-tokens"]
    return Fleet(stack, tmp_path_factory.mktemp("fleet"), request.param, *options)


def new_text(tokens=1000):
    return random.randbytes(2 * tokens).hex()


def body_for(path, text, **fields):
    if path == RESPONSES:
        return {"model": MODEL, "input": text, "max_output_tokens": 3} | fields
    if path == COMPLETIONS:
        return {"model": MODEL, "prompt": text, "max_tokens": 3} | fields
    return {"model": MODEL, "messages": [{"role": "user", "content": text}], "max_tokens": 3} | fields


def cached_of(reply):
    usage = reply.raise_for_status().json()["usage"]
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    return details["cached_tokens"] if details else usage.get("cache_read_input_tokens", 0)


def events_of(reply):
    assert reply.status_code == 200
    return [json.loads(line[6:]) for line in reply.text.split("\n") if line.startswith("data: {")]


def test_colocated_engines_with_no_store_share_nothing(fleet):
    body = body_for(CHAT, new_text())
    engines = (fleet.colocated, fleet.colocated, fleet.other)
    assert [cached_of(engine.post(CHAT, json=body)) for engine in engines] == [0, 960, 0]


def test_a_colocated_engine_reads_from_the_store_only_what_it_lacks(stack, tmp_path):
    fleet = Fleet(stack, tmp_path, "vllm", "--speed", 1e6, storage={})
    body = body_for(CHAT, new_text())
    engines = (fleet.colocated, fleet.other, fleet.other)
    assert [cached_of(engine.post(CHAT, json=body)) for engine in engines] == [0, 960, 960]
    metrics = fleet.other.get("/metrics").text
    assert 'source="disk"} 960.0' in metrics
    assert 'source="local_cache_hit"} 960.0' in metrics


def test_a_prefix_cache_evicts_the_end_of_the_oldest_sequence():
    cache = PrefixCache(capacity_tokens=8, block_tokens=2)
    old = [b"a", b"b", b"c"]
    new = [b"x", b"y"]
    cache.write(old)
    cache.write(new)
    assert (cache.held_tokens(old), cache.held_tokens(new)) == (4, 4)


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, MESSAGES, RESPONSES])
def test_a_pair_hands_over_on_every_route(fleet, path):
    body = body_for(path, new_text())
    assert [cached_of(fleet.through_pair(path, body)[1]) for _ in range(2)] == [0, 960]


def test_a_tool_conversation_has_one_text_in_all_three_apis(fleet):
    system = new_text()
    image = "data:image/png;base64," + "A" * 100_000
    result = new_text()
    call = {"name": "read", "arguments": json.dumps(ARGUMENTS)}
    chat = [
        {"role": "system", "content": system},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": image}}]},
        {
            "role": "assistant",
            "content": "So",
            "tool_calls": [{"id": "1", "type": "function", "function": call}],
        },
        {"role": "tool", "tool_call_id": "1", "content": result},
    ]
    source = {"type": "base64", "media_type": "image/png", "data": "A" * 100_000}
    tool_use = {"type": "tool_use", "id": "1", "name": "read", "input": ARGUMENTS}
    messages = {
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cch=1"},
            {"type": "text", "text": system, "cache_control": {"type": "ephemeral"}},
        ],
        "messages": [
            {"role": "user", "content": [{"type": "image", "source": source}]},
            {"role": "assistant", "content": [{"type": "text", "text": "So"}, tool_use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": result}]},
        ],
        "tools": MESSAGES_TOOLS,
    }
    items = [
        {"role": "user", "content": [{"type": "input_image", "image_url": image}]},
        {"role": "assistant", "content": "So"},
        {"type": "function_call", "call_id": "1"} | call,
        {"type": "function_call_output", "call_id": "1", "output": result},
    ]

    tokens = fleet.openai.chat.completions.create(
        model=MODEL, messages=chat, tools=CHAT_TOOLS
    ).usage.prompt_tokens
    assert 2000 + IMAGE_TOKENS < tokens < 2200 + IMAGE_TOKENS
    whole_blocks = tokens // 64 * 64
    message = fleet.anthropic.messages.create(model=MODEL, max_tokens=2, **messages)
    assert message.usage.cache_read_input_tokens == whole_blocks
    assert message.usage.input_tokens == tokens - whole_blocks
    response = fleet.openai.responses.create(
        model=MODEL, instructions=system, input=items, tools=RESPONSES_TOOLS
    )
    assert response.usage.input_tokens_details.cached_tokens == whole_blocks
    assert response.usage.input_tokens == tokens
    assert fleet.anthropic.messages.count_tokens(model=MODEL, **messages).input_tokens == tokens
    assert (
        fleet.colocated.post("/tokenize", json={"messages": chat, "tools": CHAT_TOOLS}).json()["count"]
        == tokens
    )


@pytest.mark.parametrize("max_tokens", [2, 40])
def test_the_anthropic_client_gets_text_and_forced_calls(fleet, max_tokens):
    def both_ways(**fields):
        body = body_for(MESSAGES, "Hello", max_tokens=max_tokens, tools=MESSAGES_TOOLS, **fields)
        with fleet.anthropic.messages.stream(**body) as stream:
            streamed = stream.get_final_message()
        return streamed, Message.model_validate(fleet.colocated.post(MESSAGES, json=body).json())

    for message in both_ways():
        assert (message.content[0].text, message.stop_reason) == ("tok " * max_tokens, "max_tokens")
        assert message.usage.output_tokens == max_tokens
    for message in both_ways(tool_choice={"type": "any"}):
        assert (message.content[0].input, message.stop_reason) == (ARGUMENTS, "tool_use")


def test_the_openai_client_gets_text_and_forced_calls_as_responses(fleet):
    def both_ways(**fields):
        body = {"model": MODEL, "input": "Hello", "tools": RESPONSES_TOOLS} | fields
        with fleet.openai.responses.stream(**body) as stream:
            streamed = stream.get_final_response()
        return streamed, Response.model_validate(fleet.colocated.post(RESPONSES, json=body).json())

    for response in both_ways():
        assert (response.output_text, response.status) == ("tok " * 16, "completed")
    for response in both_ways(tool_choice={"type": "function", "name": "read"}):
        assert json.loads(response.output[0].arguments) == ARGUMENTS


def test_a_forced_call_in_chat_needs_more_than_one_token(fleet):
    body = body_for(CHAT, "Hello", tools=CHAT_TOOLS, tool_choice="required")
    with fleet.openai.chat.completions.stream(**body) as stream:
        streamed = stream.get_final_completion()
    for reply in streamed, fleet.openai.chat.completions.create(**body):
        assert reply.choices[0].finish_reason == "tool_calls"
        assert json.loads(reply.choices[0].message.tool_calls[0].function.arguments) == ARGUMENTS
    [cut_off] = fleet.openai.chat.completions.create(**body | {"max_tokens": 1}).choices
    assert (cut_off.finish_reason, cut_off.message.tool_calls) == ("length", None)


def test_a_response_that_reaches_its_limit_ends_with_the_engines_own_event(fleet):
    last = events_of(fleet.colocated.post(RESPONSES, json=body_for(RESPONSES, "Hello", stream=True)))[-1]
    assert last["type"] == {"vllm": "response.completed", "sglang": "response.incomplete"}[fleet.engine]
    assert last["response"]["status"] == "incomplete"


def test_only_the_engine_that_stored_a_response_can_continue_it(fleet):
    first = fleet.colocated.post(RESPONSES, json=body_for(RESPONSES, new_text(), request_id="resp_a")).json()
    assert fleet.colocated.get(RESPONSES + "/resp_a").json() == first
    next_turn = body_for(RESPONSES, "More", previous_response_id="resp_a")
    assert cached_of(fleet.colocated.post(RESPONSES, json=next_turn)) == 960
    assert fleet.other.post(RESPONSES, json=next_turn).status_code == 404
    assert (
        fleet.decode.post(RESPONSES, json=next_turn).status_code == {"vllm": 404, "sglang": 400}[fleet.engine]
    )


def test_the_store_is_off_by_default(slow_fleet):
    first = slow_fleet.colocated.post(RESPONSES, json=body_for(RESPONSES, "Hello")).json()
    reply = slow_fleet.colocated.get(f"{RESPONSES}/{first['id']}")
    assert reply.status_code == {"vllm": 404, "sglang": 400}[slow_fleet.engine]


def test_a_prompt_that_is_too_long_is_refused_in_the_engines_own_way(fleet):
    def ask(path, **fields):
        return fleet.colocated.post(path, json=body_for(path, TOO_LONG, **fields))

    for path in CHAT, COMPLETIONS, MESSAGES, RESPONSES:
        assert ask(path).status_code == 400
        assert ask(path, stream=True).status_code == {"vllm": 400, "sglang": 200}[fleet.engine]
    if fleet.engine == "sglang":
        assert ask(CHAT).json()["object"] == "error"
        assert [event["error"]["code"] for event in events_of(ask(CHAT, stream=True))] == [400]
        start, error, stop = events_of(ask(MESSAGES, stream=True))
        assert (start["type"], stop["type"]) == ("message_start", "message_stop")
        assert error["error"]["type"] == "invalid_request_error"
        kinds = [event["type"] for event in events_of(ask(RESPONSES, stream=True))]
        assert kinds == ["response.created", "response.in_progress", "response.failed"]


@pytest.mark.parametrize(
    "path", [CHAT, COMPLETIONS, MESSAGES, MESSAGES + "/count_tokens", RESPONSES, "/tokenize"]
)
def test_a_malformed_body_is_the_clients_mistake(fleet, path):
    wrong_types = json.dumps({"model": MODEL, "messages": [1], "input": [1], "prompt": {}, "max_tokens": 1})
    for content in "{", "[]", "{}", wrong_types:
        assert fleet.colocated.post(path, content=content).status_code == 400


def test_a_pairs_prompt_logprobs_are_prefills(fleet):
    body = body_for(COMPLETIONS, new_text(100), echo=True, logprobs=1)
    [expected] = fleet.colocated.post(COMPLETIONS, json=body).json()["choices"]
    scores = expected["logprobs"]["token_logprobs"]
    assert "".join(expected["logprobs"]["tokens"]) == expected["text"] == body["prompt"] + "tok " * 3
    assert scores[0] is None
    assert len(set(scores)) == 103
    prefill, decode = fleet.through_pair(COMPLETIONS, body)
    assert prefill.json()["choices"][0]["logprobs"]["token_logprobs"] == scores[:101]
    if fleet.engine == "vllm":
        assert decode.status_code == 500
    else:
        [choice] = decode.json()["choices"]
        assert (choice["text"], choice["logprobs"]["token_logprobs"]) == (expected["text"], scores[100:])


def test_only_sglangs_health_check_generates(fleet):
    if fleet.engine == "vllm":
        assert fleet.decode.get("/ready").status_code == 404
        return

    def generations_after(*paths):
        for path in paths:
            fleet.decode.get(path).raise_for_status()
        return fleet.decode.get("/emulated/counters").json()["health_generations"]

    before = generations_after()
    assert generations_after("/ready", "/v1/models") == before
    assert generations_after("/health", "/health_generate") == before + 2


def test_the_models_name_and_length_are_served(fleet):
    [model] = fleet.colocated.get("/v1/models").json()["data"]
    assert (model["id"], model["max_model_len"]) == (MODEL, 100_000)


def test_only_vllms_decode_takes_a_cold_prompt_for_cached_without_prefills_count(slow_fleet):
    _, decode = slow_fleet.through_pair(COMPLETIONS, body_for(COMPLETIONS, new_text()))
    assert cached_of(decode) == {"vllm": 1000, "sglang": 0}[slow_fleet.engine]


def test_each_side_of_a_pair_times_the_first_token_as_its_engine_does(slow_fleet):
    sides = {"prefill": slow_fleet.prefill, "decode": slow_fleet.decode}
    readers = {role: EngineReader(1) for role in sides}

    def read(at):
        scrapes = {role: Scrape(at, parse(side.get("/metrics").text, NAMES)) for role, side in sides.items()}
        return [readers[role].read(scrape)[0] for role, scrape in scrapes.items()]

    read(0)
    slow_fleet.through_pair(COMPLETIONS, body_for(COMPLETIONS, new_text()))
    prefill, decode = read(1)
    assert (prefill.requests_per_s, decode.requests_per_s) == (1, 1)
    assert decode.first_token.sum_s > 0
    if slow_fleet.engine == "sglang":
        assert (prefill.first_token, decode.first_token_includes_prefill) == (None, True)
        assert [reader.role for reader in readers.values()] == ["prefill", "decode"]
    else:
        assert prefill.first_token.sum_s > 0
        assert not decode.first_token_includes_prefill


def waiting_on(engine):
    names = ("vllm:num_requests_waiting{", "sglang:num_queue_reqs{")
    [line] = [line for line in engine.get("/metrics").text.splitlines() if line.startswith(names)]
    return float(line.split()[-1])


@contextmanager
def queued(engine, bodies):
    """Queue the requests one after another. Yield a list that gets each one's number as it finishes."""
    finished = []

    def ask(number):
        engine.post(CHAT, json=bodies[number]).raise_for_status()
        finished.append(number)

    with ThreadPoolExecutor() as pool:
        for number in range(len(bodies)):
            pool.submit(ask, number)
            eventually(lambda number=number: waiting_on(engine) > number, within_s=10)
        yield finished


def test_a_queue_is_ordered_by_priority_and_refuses_when_it_is_full(slow_fleet):
    engine = slow_fleet.other
    low, high = {"vllm": (1, -1), "sglang": (-1, 1)}[slow_fleet.engine]
    bodies = [
        body_for(CHAT, new_text(99_000), max_tokens=1, rid="taken"),
        body_for(CHAT, new_text(20_000), max_tokens=1, priority=low),
        body_for(CHAT, new_text(20_000), max_tokens=1, priority=high),
    ]
    with queued(engine, bodies) as finished:
        whole = engine.post(CHAT, json=body_for(CHAT, "Hello"))
        streamed = engine.post(CHAT, json=body_for(CHAT, "Hello", stream=True))
        same_id = engine.post(CHAT, json=body_for(CHAT, "Hello", stream=True, rid="taken"))
    assert finished == [0, 2, 1]
    assert whole.status_code == 503
    if slow_fleet.engine == "vllm":
        assert streamed.status_code == 503
    else:
        assert [event["error"]["code"] for event in events_of(streamed)] == [503]
        assert same_id.status_code == 400


@pytest.mark.parametrize("options", [["--decode-reads"], ["--store", "index"], ["--sysfs", "sys"]])
def test_options_for_a_store_are_refused_without_one(tmp_path, options):
    result = command(
        "twinpath-agent", "emulate", write_scenario(tmp_path, MIXED | {"storage": "none"}), *options
    )
    assert result.returncode == 2
    assert "storage: none" in " ".join(result.stderr.split())
