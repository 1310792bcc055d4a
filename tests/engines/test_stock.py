"""Stock engines with NixlConnector: the gateway before them, the agent on their metrics, and our emulator."""

import json

import httpx
import pytest

from agents.collectors.dialects import NAMES
from agents.collectors.engine import EngineReader
from agents.collectors.http import scrape
from benchmarks.pools import start_lone_gateway, wait_until_healthy
from benchmarks.ports import free_port, free_ports
from benchmarks.real.cluster import BLOCK_TOKENS, definition_of
from benchmarks.real.engine import SERVED_NAME
from tests.engines.rig import NO_PREFIX_CACHE, Pair, Rise, cached_of, check, start_engines, tokens
from tests.support import command

CHAT = "/v1/chat/completions"
HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3, "ignore_eos": True}
MESSAGES = "/v1/messages"
RESPONSES = "/v1/responses"
ANTHROPIC_HELLO = {"model": SERVED_NAME, "messages": HELLO["messages"], "max_tokens": 1}
RESPONSES_HELLO = {"input": "Hello", "max_output_tokens": 1}
FOR_DECODE = {"max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}}


@pytest.fixture(scope="module")
def engines(stack):
    def spec(name, role):
        config = {"kv_connector": "NixlConnector", "kv_role": role, "kv_buffer_device": "cpu"}
        environment = {
            "UCX_TLS": "tcp,self",
            "UCX_NET_DEVICES": "lo",
            "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
            "VLLM_NIXL_SIDE_CHANNEL_PORT": str(free_port()),
        }
        return name, "gqa", ["--kv-transfer-config", json.dumps(config)], "127.0.0.1", environment

    plain = ("plain", "gqa", [NO_PREFIX_CACHE])
    return start_engines(stack, plain, spec("prefill", "kv_producer"), spec("decode", "kv_consumer"))


@pytest.fixture(scope="module")
def pair(stack, engines):
    return Pair(stack, "gqa", *engines[1:], connector=False)


@pytest.fixture(scope="module")
def real(pair):
    return pair.prefill.http, pair.decode.http


@pytest.fixture(scope="module")
def emulated(stack):
    port = free_ports(2)
    options = ["--served-model-name", SERVED_NAME, "--max-model-len", 4096]
    options += ["--set", f"cluster.storage.block_tokens={BLOCK_TOKENS}"]
    stack.start("emulator", "twinpath-agent", "emulate", "paper-27b", "--port", port, *options)
    urls = [f"http://127.0.0.1:{port + side}" for side in range(2)]
    wait_until_healthy(*urls)
    return [httpx.Client(base_url=url, trust_env=False, timeout=60) for url in urls]


def test_a_conversation_through_the_gateway_gives_a_plain_engines_log_probabilities(engines, pair):
    prompt = tokens(700, "stock")
    pair.gateway("split")
    transfers = Rise(pair.decode, "nixl_bytes_transferred_count")
    for turn, cached in enumerate([0, 640, 768]):
        reply = check(pair.gateway("split"), engines[0], prompt)
        assert cached_of(reply) == cached
        prompt += reply["choices"][0]["token_ids"] + tokens(100, turn)
    assert transfers() == 3


def test_the_agent_reads_a_real_engines_metrics(engines, pair):
    printed = command("twinpath-agent", "sample", "--engine", f"prefill={pair.prefill.url}", "--json")
    assert printed.returncode == 0, printed.stderr
    assert '"kv_capacity_tokens": 16384' in printed.stdout

    reader = EngineReader(interval_s=1)
    reader.read(before := scrape(pair.prefill.url, NAMES))
    for _ in range(2):
        check(pair.gateway("split"), engines[0], tokens(300, "watched"))
    [sample] = reader.read(after := scrape(pair.prefill.url, NAMES))
    seconds = after.at - before.at
    assert (sample.waiting, sample.loading, sample.running, sample.connector) == (0, 0, 0, None)
    assert sample.requests_per_s * seconds == pytest.approx(2)
    assert sample.prompt_tokens_per_s * seconds == pytest.approx(600)
    assert sample.looked_up_tokens_per_s * seconds == pytest.approx(600)
    assert sample.hit_tokens_per_s["hbm"] * seconds == pytest.approx(256)
    assert sum(sample.hit_tokens_per_s.values()) * seconds == pytest.approx(256)
    assert sample.failed_transfers_per_s == 0
    assert sample.first_token.sum_s > 0


def outline(reply):
    """Return what a client can rely on in a reply: its status, its kinds of event and its counts."""
    if not reply.is_success:
        error = reply.json()["error"]
        return reply.status_code, sorted(error), error["code"]
    lines = reply.text.split("\n\n")[:-1] if reply.text.startswith("data: ") else [f"data: {reply.text}"]
    events = []
    for line in lines:
        if line == "data: [DONE]":
            events.append(line)
            continue
        event = json.loads(line.removeprefix("data: "))
        choices = [
            (choice["index"], choice["finish_reason"], "role" in choice.get("delta", ()), bool(said(choice)))
            for choice in event["choices"]
        ]
        handover = event.get("kv_transfer_params") or {}
        completion = (event.get("usage") or {}).get("completion_tokens")
        events.append(
            (
                event["object"],
                event["id"].split("-")[0],
                choices,
                completion,
                handover.get("do_remote_prefill"),
            )
        )
    return events


def said(choice):
    return choice.get("text") or (choice.get("delta") or choice.get("message") or {}).get("content")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, HELLO),
        (CHAT, HELLO | FOR_DECODE),
        (CHAT, HELLO | {"n": 2}),
        (CHAT, HELLO | {"max_completion_tokens": 2}),
        (CHAT, HELLO | {"stream": True, "max_tokens": 1}),
        (CHAT, HELLO | {"stream": True, "max_tokens": 1, "stream_options": {"include_usage": True}}),
        (CHAT, HELLO | {"stream_options": {"include_usage": True}}),
        (CHAT, HELLO | {"max_tokens": 0}),
        (CHAT, HELLO | {"min_tokens": 4}),
        (CHAT, HELLO | {"max_tokens": 10**8}),
        (CHAT, HELLO | {"model": "another"}),
        (CHAT, HELLO | {"n": 0}),
        (CHAT, {"messages": "Hello"}),
        ("/v1/completions", {"prompt": "Hello", "ignore_eos": True}),
        ("/v1/completions", {"prompt": ["Hello", "again"], "max_tokens": 2}),
        ("/v1/completions", {"prompt": [5000, 5001], "max_tokens": 1, "stream": True}),
        ("/v1/completions", {"prompt": ""}),
        ("/v1/completions", {"prompt": []}),
        ("/v1/completions", {"prompt": "Hello", "max_tokens": 0}),
        ("/v1/completions", {"prompt": "Hello", "max_tokens": 0, "echo": True}),
        ("/v1/completions", {"prompt": "Hello", "prompt_logprobs": 1, "stream": True}),
    ],
)
def test_the_emulator_answers_as_a_real_engine_does(real, emulated, path, body):
    body = {"temperature": 1, "seed": 0, "allowed_token_ids": [5000]} | body
    assert outline(emulated[0].post(path, json=body)) == outline(real[0].post(path, json=body))


def events_of(reply):
    """Return the events of a stream, or a list of the one unstreamed answer."""
    if not reply.headers["Content-Type"].startswith("text/event-stream"):
        return [reply.json()]
    lines = reply.text.split("\n")
    return [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: ")]


def assert_within(emulated, real, path=""):
    """Assert that the real answer has each of the emulated one's fields, with the same type or label."""
    if isinstance(emulated, dict):
        for key, value in emulated.items():
            assert key in real, f"{path}.{key}"
            assert_within(value, real[key], f"{path}.{key}")
    elif isinstance(emulated, list):
        assert len(emulated) == len(real), path
        for ours, theirs in zip(emulated, real, strict=True):
            assert_within(ours, theirs, path)
    elif path.endswith((".type", ".object", ".status", ".stop_reason", ".reason", ".sequence_number")):
        assert emulated == real, path
    elif not path.endswith(".param"):
        assert type(emulated) is type(real), path


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (MESSAGES, ANTHROPIC_HELLO),
        (MESSAGES, ANTHROPIC_HELLO | FOR_DECODE),
        (MESSAGES, ANTHROPIC_HELLO | {"stream": True}),
        (MESSAGES, ANTHROPIC_HELLO | {"max_tokens": 0}),
        (MESSAGES, ANTHROPIC_HELLO | {"max_tokens": 10**8, "stream": True}),
        (MESSAGES, ANTHROPIC_HELLO | {"model": "another"}),
        (MESSAGES, ANTHROPIC_HELLO | {"messages": "Hello"}),
        (MESSAGES, ANTHROPIC_HELLO | {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
        (MESSAGES + "/count_tokens", ANTHROPIC_HELLO),
        (RESPONSES, RESPONSES_HELLO),
        (RESPONSES, RESPONSES_HELLO | FOR_DECODE),
        (RESPONSES, RESPONSES_HELLO | {"stream": True}),
        (RESPONSES, RESPONSES_HELLO | {"max_output_tokens": 0}),
        (RESPONSES, RESPONSES_HELLO | {"max_output_tokens": 10**8, "stream": True}),
        (RESPONSES, RESPONSES_HELLO | {"model": "another"}),
        (RESPONSES, RESPONSES_HELLO | {"previous_response_id": "resp_1"}),
        (RESPONSES, {}),
    ],
)
def test_the_emulator_speaks_messages_and_responses_as_a_real_engine_does(real, emulated, path, body):
    ours, theirs = (sides[0].post(path, json=body | {"temperature": 0}) for sides in (emulated, real))
    assert ours.status_code == theirs.status_code
    our_events = events_of(ours)
    their_events = events_of(theirs)
    if "kv_transfer_params" in body:
        # The fields of a handover are compared in a test of their own.
        for events in our_events, their_events:
            assert events[0].pop("kv_transfer_params")["do_remote_prefill"]
    assert_within(our_events, their_events)


def test_the_emulator_tokenizes_and_names_answers_as_a_real_engine_does(real, emulated):
    def facts_of(engine):
        tokenized = engine.post("/tokenize", json={"messages": HELLO["messages"]}).json()
        counted = engine.post(MESSAGES + "/count_tokens", json=ANTHROPIC_HELLO).json()
        assert tokenized["count"] == len(tokenized["tokens"]) == counted["input_tokens"]
        named = {"X-Request-Id": "mine"}
        return [
            tokenized["max_model_len"],
            engine.get("/v1/models").json()["data"][0]["max_model_len"],
            engine.post(CHAT, json=HELLO, headers=named).json()["id"],
            engine.post(MESSAGES, json=ANTHROPIC_HELLO, headers=named).json()["id"],
            engine.post(RESPONSES, json=RESPONSES_HELLO | {"request_id": "resp_mine"}).json()["id"],
            engine.get(RESPONSES + "/resp_mine").json(),
        ]

    assert facts_of(emulated[0]) == facts_of(real[0])


@pytest.mark.parametrize(
    "fields",
    [{"echo": True, "logprobs": 0}, {"echo": True, "logprobs": 1, "max_tokens": 0}, {"prompt_logprobs": 0}],
)
def test_the_emulator_scores_a_prompt_as_a_real_engine_does(real, emulated, fields):
    def outline_of_scores(engine):
        body = {"prompt": tokens(100, "scored"), "max_tokens": 2, "ignore_eos": True} | fields
        reply = engine.post("/v1/completions", json=body).json()
        [choice] = reply["choices"]
        logprobs = choice["logprobs"] or {}
        return (
            {name: [value is None for value in values] for name, values in logprobs.items()},
            [entry and sorted(next(iter(entry.values()))) for entry in choice["prompt_logprobs"]],
            [entry and next(iter(entry)) for entry in choice["prompt_logprobs"]],
            reply["usage"]["completion_tokens"],
            cached_of(reply),
        )

    assert outline_of_scores(emulated[0]) == outline_of_scores(real[0])


def test_the_emulators_decode_reports_the_cache_as_a_real_one_does(real, emulated):
    def shares_of_the_prompt(prefill, decode):
        body = ANTHROPIC_HELLO | {"messages": [{"role": "user", "content": "handed over " * 100}]}
        handover = prefill.post(MESSAGES, json=body | FOR_DECODE).json()["kv_transfer_params"]
        del handover["remote_prefill_cached_tokens"]
        usage = decode.post(MESSAGES, json=body | {"kv_transfer_params": handover}).json()["usage"]
        del usage["output_tokens"]
        return {name: round(count / sum(usage.values()), 1) for name, count in usage.items()}

    assert shares_of_the_prompt(*emulated) == shares_of_the_prompt(*real)


@pytest.mark.parametrize("header", ["8", "-1", "first"])
def test_the_emulator_treats_a_bad_rank_as_a_real_engine_does(real, emulated, header):
    replies = [
        sides[0].post(CHAT, json=HELLO, headers={"X-data-parallel-rank": header})
        for sides in (real, emulated)
    ]
    assert replies[1].status_code == replies[0].status_code


def test_the_emulator_hands_over_and_counts_as_real_engines_do(real, emulated):
    def after_one_request(prefill, decode):
        readers = [EngineReader(interval_s=1), EngineReader(interval_s=1)]
        scrapes = [scrape(str(side.base_url), NAMES) for side in (prefill, decode)]
        for reader, before in zip(readers, scrapes, strict=True):
            reader.read(before)
        body = {"prompt": tokens(300, "compared"), "max_tokens": 3, "ignore_eos": True}
        handover = prefill.post("/v1/completions", json=body | FOR_DECODE).json()["kv_transfer_params"]
        usage = decode.post("/v1/completions", json=body | {"kv_transfer_params": handover}).json()["usage"]
        counts = []
        for side, reader, before in zip((prefill, decode), readers, scrapes, strict=True):
            ranks = reader.read(after := scrape(str(side.base_url), NAMES))
            rates = [
                (
                    rank.requests_per_s,
                    rank.prompt_tokens_per_s,
                    rank.generated_tokens_per_s,
                    sum(rank.hit_tokens_per_s.values()),
                )
                for rank in ranks
            ]
            counts.append(
                [round(sum(column) * (after.at - before.at)) for column in zip(*rates, strict=True)]
            )
        return handover.keys(), usage["prompt_tokens_details"]["cached_tokens"], counts

    real_keys, *real_figures = after_one_request(*real)
    emulated_keys, *emulated_figures = after_one_request(*emulated)
    assert emulated_keys <= real_keys
    assert emulated_figures == real_figures


def test_a_rank_that_the_engine_does_not_have_is_not_blamed_on_the_client(stack, engines):
    """This comes last, because prefill goes on holding the KV of the requests that decode refuses."""
    definition = definition_of("ranks", "gqa", {"prefill": [engines[1]], "decode": [engines[2]]}, dp=2)
    gateway, url = start_lone_gateway(stack, definition)
    two_at_once = HELLO | {"n": 2}
    reply = httpx.post(url + CHAT, json=two_at_once, trust_env=False, timeout=120)
    gateway.kill()
    assert reply.status_code in (200, 502)  # a retry may find rank 0 free
    assert "check its url and dp" in gateway.log.read_text()
    assert "data_parallel_rank 1 is out of range" in gateway.log.read_text()
