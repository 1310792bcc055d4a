"""The official clients, through each of the gateway's APIs, on a real pair with the connector."""

import json
from itertools import pairwise

import anthropic
import httpx
import openai
import pytest

from benchmarks.pools import start_lone_gateway
from benchmarks.real.conversations import CONVERSATIONS
from benchmarks.real.conversations.clients import Clients
from benchmarks.real.conversations.task import Task
from benchmarks.real.engine import SERVED_NAME, TOOL_OPTIONS, connector_option, sum_of_series
from benchmarks.stack import eventually
from tests.engines.rig import (
    GREEDY,
    STORE_RESPONSES,
    TOLERANCE,
    Pair,
    Rise,
    start_engines,
    tokens,
    whole_blocks,
)

KEY = "a client's key"
LIBRARIES = {"chat": openai, "messages": anthropic, "responses": openai}
MAX_ESTIMATE_ERROR = 0.15
HELLO = [{"role": "user", "content": "Hello"}]
each_api = pytest.mark.parametrize("api", CONVERSATIONS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def shared_pair(stack):
    """Prefill's tool parser takes whatever is generated for a named tool's arguments, as many parsers do."""

    def spec(role, environment):
        options = [*connector_option(role, stack.folder / "store"), *TOOL_OPTIONS]
        return role, "gqa", options, "127.0.0.1", environment

    prefill = spec("prefill", {"VLLM_ENFORCE_STRICT_TOOL_CALLING": "0"})
    return Pair(stack, "gqa", *start_engines(stack, prefill, spec("decode", STORE_RESPONSES)))


@pytest.fixture
def pair(shared_pair):
    yield shared_pair
    shared_pair.settle()


@pytest.fixture(scope="module")
def url(stack, shared_pair):
    return start_lone_gateway(stack, shared_pair.definition, TWINPATH_API_KEY=KEY).url


@pytest.fixture(scope="module")
def gateway(url):
    client = httpx.Client(base_url=url, headers={"x-api-key": KEY}, trust_env=False, timeout=600)
    # By this reply it has met both connectors, which adds to the engines' counts.
    client.post("/v1/completions", json={"prompt": [1], "max_tokens": 1}).raise_for_status()
    return client


@pytest.fixture(scope="module")
def clients(url, gateway):
    return Clients(url, KEY)


@pytest.fixture(scope="module")
def plain_clients(plain):
    return Clients(plain.url)


@pytest.fixture
def salt(request):
    """All conversations begin with the same tools, so only a salt of its own makes a test's prompt cold."""
    return request.node.name


def computed_by(engine):
    return Rise(engine, "prompt_tokens_by_source_total", source="local_compute")


def uncached(turns):
    return [turn._replace(cached_tokens=0) for turn in turns]


@each_api
def test_the_estimate_of_a_prompt_with_tools_is_near_the_engines_count(gateway, clients, api):
    def total(name):
        return sum_of_series(gateway, f"twinpath_gateway_{name}_total")

    estimated = total("estimated_prompt_tokens")
    counted = total("prompt_tokens")
    for turn in CONVERSATIONS[api](Task(f"estimated {api}"), stream=False).turns(clients, tool_calls=2):
        counted += turn.prompt_tokens
        eventually(lambda counted=counted: total("prompt_tokens") == counted)
        estimate = total("estimated_prompt_tokens") - estimated
        assert estimate == pytest.approx(turn.prompt_tokens, rel=MAX_ESTIMATE_ERROR)
        estimated += estimate


@each_api
@streamed_or_not
def test_a_conversation_with_tools_is_a_plain_engines_and_its_later_turns_hit_the_cache(
    pair, clients, plain_clients, salt, api, stream
):
    """The second turn finds its prefix in HBM, and the third finds it in the store alone."""
    computed = computed_by(pair.decode)
    read_from_store = Rise(pair.prefill, "prompt_tokens_cached_by_source_total", source="disk")
    conversation = CONVERSATIONS[api](Task(salt), stream, cache_salt=salt).turns(clients, tool_calls=2)
    turns = [next(conversation), next(conversation)]
    pair.forget_hbm()
    turns.append(next(conversation))

    expected = CONVERSATIONS[api](Task(salt), stream).turns(plain_clients, tool_calls=2)
    assert uncached(turns) == list(expected)
    assert turns[-1].text
    assert turns[0].cached_tokens == 0
    for last, turn in pairwise(turns):
        # The model may have spelt its call in other tokens than the tokenizer does.
        known = last.prompt_tokens + last.output_tokens
        assert whole_blocks(last.prompt_tokens) <= turn.cached_tokens <= whole_blocks(known)
    assert read_from_store() >= turns[-1].cached_tokens
    assert computed() == sum(turn.prompt_tokens % 128 or 1 for turn in turns)


@streamed_or_not
def test_several_samples_report_a_cold_prompt_as_cold_and_a_warm_one_as_warm(pair, clients, salt, stream):
    request = CONVERSATIONS["chat"](Task(salt), stream).prompt()
    request |= {"n": 2, "max_tokens": 2, "extra_body": {"cache_salt": salt}}

    def usage():
        create = clients.openai.chat.completions.create
        if stream:
            *_, last_chunk = create(**request, stream=True, stream_options={"include_usage": True})
            return last_chunk.usage
        return create(**request).usage

    cold = usage()
    assert (cold.prompt_tokens_details.cached_tokens, cold.completion_tokens) == (0, 4)
    assert usage().prompt_tokens_details.cached_tokens == whole_blocks(cold.prompt_tokens - 1)


def test_prefills_one_token_is_not_parsed_as_a_named_tools_arguments(pair, clients, plain_clients):
    request = CONVERSATIONS["messages"](Task("named"), stream=False).prompt()
    request["tool_choice"] = {"type": "tool", "name": "blame", "disable_parallel_tool_use": True}
    request |= {"max_tokens": 128, "extra_body": {"temperature": 0}}
    [call] = clients.anthropic.messages.create(**request).content
    [expected] = plain_clients.anthropic.messages.create(**request).content
    assert (call.name, call.input) == ("blame", expected.input)


def test_token_counts_are_the_engines(gateway, clients, plain, plain_clients):
    prompt = CONVERSATIONS["messages"](Task("counted"), stream=False).prompt()
    counted = clients.anthropic.messages.count_tokens(**prompt)
    assert counted.input_tokens == plain_clients.anthropic.messages.count_tokens(**prompt).input_tokens

    for body in {"prompt": "Hello there"}, CONVERSATIONS["chat"](Task("counted"), stream=False).prompt():
        tokenized = gateway.post("/tokenize", json=body).raise_for_status().json()
        assert tokenized == plain.post("/tokenize", body)
    assert tokenized["count"] == counted.input_tokens


@each_api
@streamed_or_not
def test_a_mistake_raises_the_clients_own_exception_and_takes_no_engine_out(url, clients, api, stream):
    library = LIBRARIES[api]

    def refusal(exception, clients=clients, question="Hello", **fields):
        conversation = CONVERSATIONS[api](Task("mistaken"), stream, **fields)
        conversation.history[0]["content"] = question
        with pytest.raises(exception) as raised:
            conversation.take_turn(clients, must_call=False)
        body = raised.value.response.json()
        assert body.get("type") == ("error" if api == "messages" else None)
        assert body["error"]["type"]
        return body["error"]["message"]

    assert "4096" in refusal(library.BadRequestError, question="too long " * 3000)
    assert "temperature" in refusal(library.BadRequestError, temperature=-1)
    assert "another" in refusal(library.NotFoundError, model="another")
    assert refusal(library.AuthenticationError, Clients(url, "another key"))
    assert CONVERSATIONS[api](Task("right"), stream).take_turn(clients, must_call=False).text


@streamed_or_not
def test_a_stored_response_can_be_fetched_and_continued(pair, clients, plain_clients, stream):
    def respond(responses, **fields):
        fields |= {"model": SERVED_NAME, "max_output_tokens": 16, "temperature": 0}
        if not stream:
            return responses.create(**fields)
        with responses.stream(**fields) as events:
            return events.get_final_response()

    def converse(responses):
        first = respond(responses, input=Task("stored").question)
        second = respond(responses, input="Go on.", previous_response_id=first.id)
        third = respond(responses, input="And then?", previous_response_id=second.id)
        assert responses.retrieve(second.id).output_text == second.output_text
        return [(each.output_text, each.usage.input_tokens) for each in (first, second, third)]

    assert converse(clients.openai.responses) == converse(plain_clients.openai.responses)


def test_an_unknown_response_and_a_response_in_the_background_are_refused(clients):
    responses = clients.openai.responses
    with pytest.raises(openai.NotFoundError, match="that id"):
        responses.retrieve("resp_unknown")
    with pytest.raises(openai.NotFoundError, match="that id"):
        responses.create(model=SERVED_NAME, input="Go on.", previous_response_id="resp_unknown")
    with pytest.raises(openai.BadRequestError, match="background"):
        responses.create(model=SERVED_NAME, input="Hello", background=True)


def leaves(value, path=()):
    """Flatten JSON into one dictionary, which `pytest.approx` can compare."""
    if not isinstance(value, dict | list):
        return {path: value}
    found = {}
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        found |= leaves(child, (*path, key))
    return found


@pytest.mark.parametrize(
    "fields",
    [{"prompt_logprobs": 2}, {"echo": True}, {"echo": True, "max_tokens": 0}],
    ids=["prompt_logprobs", "echo", "echo alone"],
)
def test_a_prompts_log_probabilities_come_from_prefill(pair, gateway, plain, salt, fields):
    body = GREEDY | {"prompt": tokens(300, salt), "max_tokens": 4} | fields
    computed = computed_by(pair.decode)
    reply = gateway.post("/v1/completions", json=body).raise_for_status().json()
    expected = plain.post("/v1/completions", body)
    assert leaves(reply["choices"]) == pytest.approx(leaves(expected["choices"]), abs=TOLERANCE)
    assert computed() <= 300 % 128


def test_a_chats_prompt_log_probabilities_come_from_prefill(pair, gateway, plain):
    body = CONVERSATIONS["chat"](Task("scored"), stream=False).prompt()
    body |= {"prompt_logprobs": 1, "max_tokens": 4, "temperature": 0}
    computed = computed_by(pair.decode)
    reply = gateway.post("/v1/chat/completions", json=body).raise_for_status().json()
    expected = plain.post("/v1/chat/completions", body)
    assert leaves(reply["prompt_logprobs"]) == pytest.approx(
        leaves(expected["prompt_logprobs"]), abs=TOLERANCE
    )
    assert computed() <= 128


@pytest.mark.parametrize("max_tokens", [4, 0])
def test_a_streamed_echo_has_the_prompts_log_probabilities(pair, gateway, plain, salt, max_tokens):
    body = GREEDY | {"prompt": tokens(300, salt), "max_tokens": max_tokens, "echo": True, "stream": True}

    def joined(server):
        """Return the stream's text and lists, which do not depend on how it was cut into events."""
        whole = {"text": "", "tokens": [], "token_logprobs": [], "top_logprobs": []}
        for line in server.post("/v1/completions", json=body).raise_for_status().iter_lines():
            if line.startswith("data: {"):
                for choice in json.loads(line.removeprefix("data: "))["choices"]:
                    parts = {"text": choice["text"]} | choice["logprobs"]
                    for key in whole:
                        whole[key] += parts[key]
        return whole

    computed = computed_by(pair.decode)
    assert leaves(joined(gateway)) == pytest.approx(leaves(joined(plain.http)), abs=TOLERANCE)
    assert computed() <= 300 % 128


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/completions", {"prompt": "Hello", "max_tokens": 2}),
        ("/v1/chat/completions", {"messages": HELLO, "max_tokens": 2}),
        ("/v1/messages", {"messages": HELLO, "max_tokens": 2}),
        ("/v1/responses", {"input": HELLO, "max_output_tokens": 2}),
    ],
)
def test_a_clients_request_id_is_in_the_id_that_the_engine_gives_its_reply(gateway, path, body):
    reply = gateway.post(path, json=body | {"model": SERVED_NAME}, headers={"X-Request-Id": "job-7"})
    assert reply.raise_for_status().headers["X-Request-Id"] == "job-7"
    assert "job-7" in reply.json()["id"]
