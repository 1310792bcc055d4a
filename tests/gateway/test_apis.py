"""The official clients, through each API, on emulated pairs and colocated engines of both kinds."""

import csv
import json
from itertools import pairwise
from types import SimpleNamespace

import anthropic
import openai
import pytest

from benchmarks.pools import start_lone_gateway
from benchmarks.real.conversations import CONVERSATIONS
from benchmarks.real.conversations.clients import Clients
from benchmarks.real.conversations.task import Task
from benchmarks.real.engine import SERVED_NAME
from benchmarks.stack import eventually
from tests.gateway.emulated import answered_by, emulate, gateway_for, http_of
from tests.gateway.mocks import metric_of

KEY = "a-key"
LIBRARIES = {"chat": openai, "messages": anthropic, "responses": openai}
PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
HELLO = [{"role": "user", "content": "Hello"}]
each_api = pytest.mark.parametrize("api", CONVERSATIONS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module", params=["vllm pair", "vllm colocated", "sglang pair", "sglang colocated"])
def served(stack, request, tmp_path_factory):
    """vLLM's decode reports every prompt as cached, as it does with some connectors."""
    engine, shape = request.param.split()
    options = ["--response-store"] + (["--omit-prefill-cached-tokens"] if engine == "vllm" else [])
    fleet = emulate(stack, shape, engine, *options)
    table = tmp_path_factory.mktemp("recording") / "turns.csv"
    process, url = start_lone_gateway(stack, fleet, "--record", table, TWINPATH_API_KEY=KEY)
    http = http_of(url, headers={"x-api-key": KEY})
    yield SimpleNamespace(
        engine=engine, shape=shape, fleet=fleet, url=url, http=http, clients=Clients(url, KEY), table=table
    )
    assert http.get("/health").json() == {"plan": 0, "in_flight": 0, "queued": 0, "out_of_service": 0}
    assert "Traceback" not in process.log.read_text()


def last_rows(served, count):
    served.http.get("/health")  # The gateway writes a row before it takes its next request.
    return list(csv.DictReader(served.table.read_text().splitlines()))[-count:]


def events_of(reply):
    data = [line.removeprefix("data: ") for line in reply.text.splitlines() if line.startswith("data: {")]
    return [json.loads(each) for each in data]


@each_api
@streamed_or_not
def test_a_conversation_with_tools_hits_the_cache_and_is_recorded(served, request, api, stream):
    conversation = CONVERSATIONS[api](Task(request.node.name), stream, cache_salt=request.node.name)
    turns = list(conversation.turns(served.clients, tool_calls=3))
    assert turns[0].cached_tokens == 0
    assert turns[-1].text
    for last, turn in pairwise(turns):
        assert last.prompt_tokens - 64 <= turn.cached_tokens < turn.prompt_tokens
    rows = last_rows(served, len(turns))
    assert len({row["trajectory"] for row in rows}) == 1
    recorded = [(int(row["input_tokens"]), int(row["output_tokens"])) for row in rows]
    assert recorded == [(turn.prompt_tokens, turn.output_tokens) for turn in turns]
    assert [int(row["hit_tokens"]) for row in rows[1:]] == [turn.cached_tokens for turn in turns[1:]]


@each_api
@streamed_or_not
def test_a_wrong_key_and_a_mistake_raise_the_clients_own_exceptions(served, api, stream):
    library = LIBRARIES[api]
    with pytest.raises(library.AuthenticationError):
        CONVERSATIONS[api](Task("key"), stream).take_turn(Clients(served.url, "wrong"), must_call=False)
    too_long = CONVERSATIONS[api](Task("long"), stream)
    too_long.history[0]["content"] = "four" * 110_000
    # SGLang's streamed Responses calls every failure a server error.
    is_hidden = (served.engine, api, stream) == ("sglang", "responses", True)
    with pytest.raises(library.InternalServerError if is_hidden else library.BadRequestError) as raised:
        too_long.take_turn(served.clients, must_call=False)
    assert "tokens" in str(raised.value)
    assert served.http.get("/health").json()["out_of_service"] == 0


@pytest.mark.parametrize(
    ("path", "body", "status", "kind"),
    [
        ("/v1/messages", {"messages": HELLO}, 400, "invalid_request_error"),
        ("/v1/messages", {"messages": [{"role": "nobody"}], "max_tokens": 1}, 400, "invalid_request_error"),
        ("/v1/messages/count_tokens", {}, 400, "invalid_request_error"),
        ("/v1/messages/batches", {}, 404, "not_found_error"),
    ],
)
def test_every_error_of_messages_is_in_anthropics_format(served, path, body, status, kind):
    reply = served.http.post(path, json={"model": SERVED_NAME} | body)
    assert reply.status_code == status
    assert reply.json() == {
        "type": "error",
        "error": {"type": kind, "message": reply.json()["error"]["message"]},
    }
    assert reply.headers["Request-Id"]


def test_tokens_are_counted_by_an_engine(served):
    engine = http_of(served.fleet.instances[0].url)
    asked = {"model": SERVED_NAME, "messages": HELLO}
    counted = served.clients.anthropic.messages.count_tokens(**asked)
    assert counted.input_tokens == engine.post("/v1/messages/count_tokens", json=asked).json()["input_tokens"]
    assert served.http.post("/tokenize", json=asked).json() == engine.post("/tokenize", json=asked).json()


def test_the_estimate_follows_the_engines_tokenizer(served):
    def totals():
        served.http.get("/health")
        return [metric_of(served.http, f"{name}prompt_tokens_total") for name in ("estimated_", "")]

    estimated_before, counted_before = totals()
    CONVERSATIONS["chat"](Task("estimate"), False, cache_salt="new").take_turn(served.clients, False)
    estimated, counted = totals()
    assert estimated - estimated_before == pytest.approx(counted - counted_before, rel=0.15)


@streamed_or_not
def test_samples_report_a_cold_prompt_as_cold_and_then_as_warm(served, request, stream):
    asked = {"model": SERVED_NAME, "prompt": request.node.name * 100, "max_tokens": 2, "n": 3}
    if stream:
        asked |= {"stream": True, "stream_options": {"include_usage": True}}
    cached = []
    for _ in range(2):
        reply = served.http.post("/v1/completions", json=asked)
        usage = (events_of(reply)[-1] if stream else reply.json())["usage"]
        cached.append(usage.get("prompt_tokens_details", {}).get("cached_tokens", 0))
    assert cached[0] == 0
    assert usage["prompt_tokens"] - 64 <= cached[1] <= usage["prompt_tokens"]


@pytest.mark.parametrize(
    "fields",
    [
        {"echo": True, "logprobs": 1},
        {"echo": True, "logprobs": 1, "stream": True},
        {"echo": True, "logprobs": 1, "prompt": ["One prompt, and", "another that is longer"]},
        {"echo": True, "logprobs": 1, "n": 2},
        {"prompt_logprobs": 1},
    ],
    ids=["echo", "streamed", "batch", "samples", "prompt_logprobs"],
)
def test_a_prompts_log_probabilities_are_those_of_one_engine(served, alone, fields):
    def joined(reply):
        choices = [each for event in events_of(reply) or [reply.json()] for each in event["choices"]]
        said = {}
        for choice in choices:
            parts = {"text": list(choice["text"]), "prompt_logprobs": choice.get("prompt_logprobs")}
            for name, values in (parts | (choice.get("logprobs") or {})).items():
                said.setdefault((choice["index"], name), []).extend(values or ())
        return said

    asked = {"model": SERVED_NAME, "prompt": "What is scored here?", "max_tokens": 3} | fields
    expected = alone(served.engine).post("/v1/completions", json=asked).raise_for_status()
    assert joined(served.http.post("/v1/completions", json=asked).raise_for_status()) == joined(expected)


@pytest.fixture(scope="module")
def alone(stack):
    engines = {}

    def client_of(engine):
        if engine not in engines:
            engines[engine] = http_of(emulate(stack, "colocated", engine).instances[0].url)
        return engines[engine]

    return client_of


@streamed_or_not
def test_a_stored_response_is_continued_where_it_is_held_by_any_gateway(stack, served, stream):
    def respond(http, **fields):
        reply = http.post("/v1/responses", json={"model": SERVED_NAME, "stream": stream} | fields)
        return events_of(reply)[-1]["response"] if stream and reply.is_success else reply.json()

    first = respond(served.http, input="stored " * 500)
    if (served.engine, served.shape) == ("sglang", "pair"):
        error = respond(served.http, input="And?", previous_response_id=first["id"])["error"]
        assert error["code"] == "previous_response_not_found"
        assert "SGLang stores no response" in error["message"]
        return
    assert served.clients.openai.responses.retrieve(first["id"]).id == first["id"]
    before = answered_by(served.fleet)
    last = first
    for _ in range(3):
        last = respond(served.http, input="And?", previous_response_id=last["id"])
    assert sorted(answered_by(served.fleet)[name] - before[name] for name in before) == [0, 3]
    assert len({row["trajectory"] for row in last_rows(served, 4)}) == 1
    with gateway_for(stack, served.fleet) as another:
        latest = respond(another, input="And?", previous_response_id=last["id"])
    assert latest["usage"]["input_tokens"] > last["usage"]["input_tokens"] > first["usage"]["input_tokens"]


def test_a_response_that_nobody_holds_is_refused_with_the_mend(served):
    create = served.clients.openai.responses.create
    unstored = create(model=SERVED_NAME, input="Hi", store=False)
    for previous_id in "resp_of_another_server", unstored.id, "resp_" + "0" * 40:
        with pytest.raises(openai.NotFoundError, match="send the whole conversation"):
            create(model=SERVED_NAME, input="Hi", previous_response_id=previous_id)
    with pytest.raises(openai.BadRequestError, match="background"):
        create(model=SERVED_NAME, input="Hi", background=True)


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_clients_request_id_comes_back_and_is_in_the_engines_id(served, api):
    asked = {"model": SERVED_NAME, "messages": HELLO, "input": "Hi"}
    reply = served.http.post(PATHS[api], json=asked, headers={"X-Request-Id": "turn-7"})
    assert reply.headers["X-Request-Id"] == "turn-7"
    assert reply.json()["id"].endswith("turn-7")


def test_metrics_need_the_key_and_count_by_api_and_status(served):
    def counted(status):
        return metric_of(served.http, "requests_total", api="messages", status=status)

    assert http_of(served.url).get("/metrics").status_code == 401
    before = [counted("200"), counted("400")]
    for max_tokens in 2, 0:
        served.http.post(
            PATHS["messages"], json={"model": SERVED_NAME, "messages": HELLO, "max_tokens": max_tokens}
        )
    eventually(lambda: [counted("200"), counted("400")] == [before[0] + 1, before[1] + 1], 10)
    assert metric_of(served.http, "in_service") == 2
    assert metric_of(served.http, "held_bytes") == 0
