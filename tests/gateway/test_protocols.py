"""What each engine is sent. Several cases are bugs that other routers have had."""

import json
from functools import partial

import pytest
from aiohttp import web

from tests.gateway.mocks import CHAT, HANDOVER, HELLO, USAGE, Rig, answer

COMPLETIONS = "/v1/completions"


def events(response):
    return [line[6:] for line in response.text.splitlines() if line]


def test_vllm_prefill_is_capped_and_decode_gets_the_limits_back(vllm):
    limits = {"max_tokens": 50, "max_completion_tokens": 64, "min_tokens": 5}
    reply = vllm.post(stream=True, novel={"a": 1}, **limits)
    prefill, decode = vllm.calls
    assert [prefill.body[key] for key in limits] == [1, 1, 1]
    assert (prefill.body["stream"], "stream_options" in prefill.body) == (False, False)
    assert decode.body.items() >= (limits | {"kv_transfer_params": HANDOVER}).items()
    assert prefill.body["novel"] == decode.body["novel"] == {"a": 1}
    assert prefill.request.headers["X-Request-Id"] == decode.request.headers["X-Request-Id"]
    assert {int(call.request.headers["X-data-parallel-rank"]) for call in vllm.calls} <= set(range(8))
    assert events(reply) == ['{"id": "x", "choices": [{"index": 0, "text": "decode"}]}', "[DONE]"]


def test_an_event_that_arrives_with_the_usage_passes_unchanged(either):
    text = ': ping\n\ndata: {"choices": [{"text": "caf\\u00e9"}]}\n\n'

    async def at_once(call):
        usage = json.dumps({"choices": [], "usage": USAGE})
        return web.Response(text=f"{text}data: {usage}\n\ndata: [DONE]\n\n", content_type="text/event-stream")

    either.script["decode"] = [at_once]
    assert either.post(stream=True).text == f"{text}data: [DONE]\n\n"


def test_usage_is_streamed_only_to_a_client_that_asks(either):
    *_, last, done = events(either.post(stream=True, stream_options={"include_usage": True}))
    assert (json.loads(last)["usage"]["total_tokens"], done) == (11, "[DONE]")


def test_without_a_handover_decode_is_sent_none(vllm):
    vllm.script["prefill"] = [partial(answer, handover=None)]
    assert vllm.post().is_success
    assert "kv_transfer_params" not in vllm.calls[1].body


def test_a_clients_transfer_fields_and_rank_header_reach_no_engine(either):
    foreign = {"remote_host": "from-client"}
    fields = {"kv_transfer_params": foreign, "vllm_xargs": {"kv_transfer_params": foreign, "kept": 1}}
    fields |= dict.fromkeys(("bootstrap_host", "bootstrap_room", "routed_dp_rank", "rid"), "from-client")
    headers = dict.fromkeys(
        ("X-Data-Parallel-Rank", "X-Vllm-Priority", "Authorization", "x-api-key"), "from-client"
    )
    reply = either.client.post(CHAT, json=HELLO | fields, headers=headers)
    assert "kv_transfer_params" not in reply.json()
    for call in either.calls:
        assert "from-client" not in f"{call.body} {dict(call.request.headers)}"
        assert call.body["vllm_xargs"] == {"kept": 1}


def test_sglang_rooms_are_fresh_and_name_prefills_rank(sglang):
    for _ in range(10):
        sglang.post(bootstrap_room=7, max_tokens=30)
    ports = {each.name: each.bootstrap_port for each in sglang.fleet.instances}
    for prefill, decode in zip(sglang.sent("prefill"), sglang.sent("decode"), strict=True):
        room = prefill.body["bootstrap_room"]
        assert room == decode.body["bootstrap_room"] < 2**63
        assert room % 8 == prefill.body["routed_dp_rank"] == decode.body["disagg_prefill_dp_rank"]
        assert (decode.body["bootstrap_port"], prefill.body["max_tokens"]) == (ports[prefill.to], 30)
    assert len({call.body["bootstrap_room"] for call in sglang.calls}) == 10


def test_samples_and_prompts_go_one_by_one_and_come_back_as_one_answer(either):
    reply = either.post(COMPLETIONS, prompt=["a", "b"], n=2, seed=5).json()
    assert [(each["index"], each["text"][-1]) for each in reply["choices"]] == list(enumerate("aabb"))
    assert reply["usage"] == {"prompt_tokens": 18, "completion_tokens": 8, "total_tokens": 26}
    sent = sorted((call.body["prompt"], call.body["seed"], call.body["n"]) for call in either.sent("decode"))
    assert sent == [("a", 5, 1), ("a", 6, 1), ("b", 5, 1), ("b", 6, 1)]
    *chunks, done = events(either.post(n=3, stream=True))
    assert (sorted(json.loads(each)["choices"][0]["index"] for each in chunks), done) == ([0, 1, 2], "[DONE]")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not usable JSON"),
        (b"[]", "JSON object"),
        (b'{"messages": ' + b"[" * 5000 + b"]" * 5000 + b"}", "not usable JSON"),
        (b'{"messages": []}', "messages"),
        (json.dumps(HELLO | {"n": 0}), "from 1 to 64"),
        (json.dumps(HELLO | {"n": 65}), "from 1 to 64"),
        (json.dumps(HELLO | {"stream": "yes"}), "stream"),
        (json.dumps(HELLO | {"use_beam_search": True}), "beam search"),
    ],
    ids=range(8),
)
def test_a_bad_body_is_refused_with_its_cause(vllm, body, cause):
    reply = vllm.client.post(CHAT, content=body)
    assert (reply.status_code, vllm.calls) == (400, [])
    assert cause in reply.json()["error"]["message"]


def test_a_batch_inside_a_batch_reaches_no_engine(either):
    assert either.post(COMPLETIONS, prompt=[["a", "b"]]).status_code == 400
    assert either.calls == []


def test_decode_is_asked_to_read_only_when_every_instance_opts_in(stack, vllm):
    def second_turns(rig):
        long = {"prompt": "word " * 4000}
        rig.post(COMPLETIONS, **long)
        rig.post(COMPLETIONS, **long | {"n": 4})
        return [call.body["kv_transfer_params"] for call in rig.sent("prefill")]

    assert not any("remote_kv_source" in params for params in second_turns(vllm))
    rig = Rig(stack, "vllm", decode_reads=True)
    asking = [params for params in second_turns(rig) if "remote_kv_source" in params]
    rig.close()
    ports = {each.experimental_p2p_port + rank for each in rig.fleet.instances[2:] for rank in range(8)}
    assert asking
    for params in asking:
        assert params["kv_load_tiers"] == [{"medium": "CPU"}]
        assert params["remote_kv_source"].keys() == {"kv_request_id", "remote_host", "remote_port"}
        assert params["remote_kv_source"]["remote_port"] in ports
    assert all(call.body["kv_transfer_params"]["kv_load_tiers"] == [] for call in rig.sent("decode"))


def test_our_requests_match_the_recorded_routers(either, data):
    """The routers also spell out defaults, and we also name ranks and ask for usage."""
    [path] = data.glob(f"telemetry/router-wire/{either.engine}-*")
    lines = [line for line in map(json.loads, path.read_text().splitlines()) if line["method"] == "POST"]
    for asked, *legs in zip(*[iter(lines)] * 3, strict=True):
        if either.engine == "vllm" and asked["body"].get("prompt") == ["a", "b"]:
            continue  # vllm-router sends a batch whole, though only its first prompt is handed over
        either.calls.clear()
        either.script["prefill"] = [partial(answer, handover=legs[1]["body"].get("kv_transfer_params"))]
        either.client.post(asked["path"], json=asked["body"]).raise_for_status()
        for leg in legs:
            [ours], theirs = either.sent(leg["to"]), leg["body"]
            assert ours.path == leg["path"]
            assert ours.body.keys() - theirs.keys() <= {"routed_dp_rank", "disagg_prefill_dp_rank"}
            for key, value in theirs.items():
                if key in ("bootstrap_room", "bootstrap_port"):
                    assert type(ours.body[key]) is type(value)
                elif key in ours.body or key in asked["body"] or key.startswith(("kv_", "boot", "max_")):
                    assert ours.body[key] == value
