"""The emulated engines, behind our gateway and behind the engines' own routers."""

import csv

import httpx
import openai
import pytest

from agents.emulator.fleet import fleet_of
from benchmarks.pools import start_lone_gateway, start_router, wait_until_healthy
from benchmarks.ports import free_ports
from benchmarks.stack import eventually
from tests.gateway.mocks import CHAT, HELLO
from tests.gateway.talk import MODEL, client_of, converse
from tests.support import play, scenario_of

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client, of /v1/completions


@pytest.fixture(scope="module", params=["vllm", "sglang"])
def fleet(stack, request):
    port, engine = free_ports(2), request.param
    stack.start(engine, "twinpath-agent", "emulate", "paper-27b", "--engine", engine, "--port", port)
    fleet = fleet_of(scenario_of(), "c", engine, port, False)
    wait_until_healthy(*(each.url for each in fleet.instances))
    return fleet


def test_the_engines_own_router_works_in_front(stack, fleet):
    url = start_router(stack, fleet).url
    asked = HELLO | {"model": MODEL}
    eventually(lambda: httpx.post(url + CHAT, json=asked, trust_env=False).is_success)
    first, *_, last = converse(client_of(url), "routed " * 2000)
    assert first.prompt_tokens_details.cached_tokens == 0
    assert last.prompt_tokens_details.cached_tokens > first.prompt_tokens


def test_conversations_through_the_gateway_are_recorded_and_replay(stack, fleet, tmp_path):
    _, url = start_lone_gateway(stack, fleet, "--record", table := tmp_path / "turns.csv")
    client = client_of(url)
    assert [model.id for model in client.models.list()] == [MODEL]
    usages = [usage for name in ("secret", "private") for usage in converse(client, f"{name} " * 2000)]
    assert len(client.completions.create(model=MODEL, prompt=["a", "b"], max_tokens=2).choices) == 2
    with pytest.raises(openai.BadRequestError, match="min_tokens"):
        client.completions.create(model=MODEL, prompt="a", max_tokens=2, extra_body={"min_tokens": 3})
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [int(row["input_tokens"]) for row in rows[:6]] == [usage.prompt_tokens for usage in usages]
    assert len({row["trajectory"] for row in rows[:6]}) == 2
    assert "secret" not in table.read_text()
    assert play(trace=table).requests.completed == len(rows)


def test_a_leg_that_breaks_the_protocol_is_refused(fleet):
    asked = HELLO | {"model": MODEL, "kv_transfer_params": {"do_remote_prefill": True}}
    reply = httpx.post(fleet.instances[1].url + CHAT, json=asked, trust_env=False)
    assert reply.status_code == 400
    assert "remote_block_ids" in reply.text or "bootstrap_room" in reply.text
