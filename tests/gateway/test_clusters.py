"""Colocated engines, mixed clusters, and several clusters behind one gateway."""

import pytest

from agents.gateway.state_file import StateFile
from benchmarks.pools import plan_for
from benchmarks.real.engine import SERVED_NAME
from tests.gateway.emulated import answered_by, declare, emulate, gateway_for
from tests.gateway.mocks import CHAT, HELLO
from tests.support import command

SYSTEM = {"role": "system", "content": "Every session of this agent has this long system prompt. " * 400}


def ask(gateway, *contents, model=SERVED_NAME):
    roles = ["user", "assistant"] * len(contents)
    messages = [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]
    reply = gateway.post(CHAT, json={"model": model, "messages": [SYSTEM, *messages], "max_tokens": 2})
    return reply.raise_for_status().json()


def answering(fleet, action):
    """Return the names of the instances that answer while the action runs."""
    before = answered_by(fleet)
    action()
    return [name for name, count in answered_by(fleet).items() if count > before[name]]


def also_serving(stack, fleet):
    path = stack.folder / f"{fleet.name}.json"
    path.write_text(StateFile(definition=fleet, plan=plan_for(fleet)).model_dump_json())
    return ["--cluster", fleet.name, "--state", path]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_sessions_with_one_system_prompt_spread_and_each_keeps_to_its_engine(stack, engine):
    fleet = emulate(stack, "colocated", engine)
    with gateway_for(stack, fleet) as gateway:
        questions = [f"Question {number}" for number in range(8)]
        homes = [answering(fleet, lambda question=question: ask(gateway, question)) for question in questions]
        assert 3 <= homes.count(["c0"]) <= 5
        for question, home in reversed(list(zip(questions, homes, strict=True))):
            next_turn = (question, "tok tok ", "A tool's result. " * 5000)
            assert answering(fleet, lambda next_turn=next_turn: ask(gateway, *next_turn)) == home


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_mixed_cluster_gives_its_pair_only_the_prompts_with_many_new_tokens(stack, engine):
    fleet = emulate(stack, "mixed", engine)
    with gateway_for(stack, fleet) as gateway:
        assert answering(fleet, lambda: ask(gateway, "Cold")) == ["p0", "d0"]
        assert answering(fleet, lambda: ask(gateway, "Cold", "Yes", "Warm")) == ["c0"]
        assert answering(fleet, lambda: ask(gateway, "Cold", "Yes", "A long file. " * 3000)) == ["p0", "d0"]


def test_the_model_or_the_clusters_name_chooses_the_cluster(stack):
    small = emulate(stack, "colocated", name="a", model="small")
    large = emulate(stack, "pair", "sglang", name="b", model="large")
    twin_of_large = emulate(stack, "pair", name="c", model="large")
    with gateway_for(
        stack, small, *also_serving(stack, large), *also_serving(stack, twin_of_large)
    ) as gateway:
        assert [card["id"] for card in gateway.get("/v1/models").json()["data"]] == ["small", "b", "c"]
        for model, fleet in ("small", small), ("a", small), ("b", large), ("c", twin_of_large):
            assert answering(fleet, lambda model=model: ask(gateway, "Hi", model=model))
            assert gateway.post("/tokenize", json={"model": model, "prompt": "Hello"}).is_success
        for model, status, cause in (
            ("large", 400, "several clusters serve that model"),
            ("other", 404, "give a or small; b or large; c or large"),
            (None, 400, "model is required"),
        ):
            reply = gateway.post(CHAT, json=HELLO | {"model": model})
            assert reply.status_code == status
            assert cause in reply.text
        assert gateway.get("/health").json()["clusters"].keys() == {"a", "b", "c"}


def test_a_cluster_that_is_down_does_not_hold_up_another(stack):
    _, down = declare(stack.folder, "pair", name="down")
    with gateway_for(stack, emulate(stack, "colocated"), *also_serving(stack, down)) as gateway:
        assert ask(gateway, "Hi")["choices"]
        reply = gateway.post(CHAT, json=HELLO | {"model": "perhaps its model"})
        assert reply.status_code == 503
        assert "no engine of down has listed its models" in reply.text


@pytest.mark.parametrize(
    ("options", "tokens", "cause"),
    [
        (["--cluster", "a"], "t", "named twice"),
        (["--cluster", "b"], "t,u,v", "3 tokens for 2 clusters"),
        (["--cluster", "b", "--record", "one.csv"], "t,u", "--record once for each --cluster"),
        (["--cluster", "b", "--state", "s", "--state", "s"], "t,u", "which a's --state writes"),
    ],
)
def test_options_that_do_not_match_the_clusters_are_refused(options, tokens, cause):
    result = command("twinpath-agent", "gateway", "--cluster", "a", *options, TWINPATH_TOKEN=tokens)
    assert result.returncode == 2
    assert cause in " ".join(result.stderr.split())
