"""The gateway chooses among real engines: by prefix, by size, by model, by class, and as they come and go."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count
from threading import Event

import anthropic
import httpx
import openai
import pytest

from agents.gateway.state_file import StateFile
from benchmarks.pools import plan_for, start_lone_gateway, wait_until_healthy
from benchmarks.ports import free_port
from benchmarks.real.cluster import SteeredCluster, definition_of
from benchmarks.real.conversations import CONVERSATIONS
from benchmarks.real.conversations.clients import Clients
from benchmarks.real.conversations.task import Task
from benchmarks.real.engine import SERVED_NAME, TOOL_OPTIONS, connector_option, sum_of_series
from benchmarks.stack import eventually
from tests.engines.rig import GREEDY, Rise, check, complete, start_engines, tokens, whole_blocks
from twin.specs.workload import Workload

POOLED_NAME = "pooled"
"""These engines serve their model by this name, and the plain engine by another."""
MAX_REQUESTS = 5
"""An engine answers 503 while it has this many requests."""
LOAD_CLIENTS = 3
ENDLESS_TOKENS = 4000


@pytest.fixture(scope="module")
def engines(stack):
    """Each engine can take any role. It runs one request at a time, so the order of its queue shows."""

    def spec(name):
        options = [*connector_option("colocated", stack.folder / "store"), *TOOL_OPTIONS]
        options += ["--served-model-name", POOLED_NAME, "--scheduling-policy", "priority"]
        return name, "gqa", [*options, "--max-num-seqs", 1, "--max-num-queued-reqs", MAX_REQUESTS]

    return start_engines(stack, *map(spec, "abc"))


@pytest.fixture
def start_gateway(stack):
    started = []

    def start(definition, *options, **changed_switches):
        plan = plan_for(definition)
        plan = plan.model_copy(update={"switches": plan.switches.model_copy(update=changed_switches)})
        started.append(start_lone_gateway(stack, definition, *options, plan=plan))
        return started[-1].url

    yield start
    for gateway in started:
        gateway.process.kill()


def colocated(*engines):
    return definition_of("pool", "gqa", {"colocated": engines})


def client_of(url):
    return httpx.Client(base_url=url, trust_env=False, timeout=600)


def answer(clients, api, stream=False):
    conversation = CONVERSATIONS[api](Task("one turn"), stream, model=POOLED_NAME)
    return conversation.take_turn(clients, must_call=False)


@contextmanager
def engines_used(engines):
    """Yield a list that at the end names the engines which were sent a prompt of more than a few tokens."""
    prompt_tokens = {engine.name: Rise(engine, "prompt_tokens_total") for engine in engines}
    names = []
    yield names
    names += [name for name, rise in prompt_tokens.items() if rise() > 20]


def requests_at(engine):
    return engine.metric("num_requests_running") + engine.metric("num_requests_waiting")


@contextmanager
def occupied(engine, requests):
    """Keep requests at the engine. They bypass the gateway, as another router's would."""
    body = GREEDY | {"prompt": [1], "max_tokens": ENDLESS_TOKENS, "stream": True, "priority": -1000}
    with ExitStack() as streams:
        for _ in range(requests):
            streams.enter_context(engine.http.stream("POST", "/v1/completions", json=body))
        eventually(lambda: requests_at(engine) == requests)
        yield
    eventually(lambda: not requests_at(engine))


def test_conversations_spread_over_colocated_engines_and_each_keeps_to_its_own(start_gateway, engines):
    clients = Clients(start_gateway(colocated(*engines[:2])))
    conversations = [
        kind(Task(f"{api} {stream}"), stream, model=POOLED_NAME).turns(clients, tool_calls=2)
        for api, kind in CONVERSATIONS.items()
        for stream in (False, True)
    ]

    def take_a_turn_each():
        for conversation in conversations:
            with engines_used(engines) as names:
                turn = next(conversation)
            yield turn, names

    last_turns, homes = zip(*take_a_turn_each(), strict=True)
    assert {name for [name] in homes} == {"a", "b"}
    for _ in range(2):
        turns, places = zip(*take_a_turn_each(), strict=True)
        assert places == homes
        for last, turn in zip(last_turns, turns, strict=True):
            assert turn.cached_tokens >= whole_blocks(last.prompt_tokens)
        last_turns = turns


def test_a_mixed_cluster_gives_its_pair_the_prompts_with_many_uncached_tokens(start_gateway, engines, plain):
    pools = {"prefill": [engines[0]], "decode": [engines[1]], "colocated": [engines[2]]}
    url = start_gateway(definition_of("mixed", "gqa", pools), disaggregate_tokens=1000)
    long = tokens(1500, "long")
    for prompt, expected in (tokens(300, "short"), ["c"]), (long, ["a", "b"]), (long + tokens(50, 0), ["c"]):
        with engines_used(engines) as names:
            check(client_of(url), plain, prompt)
        assert names == expected


def test_the_model_chooses_between_two_clusters(stack, start_gateway, engines, plain):
    other = definition_of("other", "gqa", {"colocated": [plain]}, connector=False)
    state = stack.folder / "other.json"
    state.write_text(StateFile(definition=other, plan=plan_for(other)).model_dump_json())
    clients = Clients(start_gateway(colocated(engines[0]), "--cluster", other.name, "--state", state))

    assert {model.id for model in clients.openai.models.list()} == {POOLED_NAME, SERVED_NAME}
    for kind in CONVERSATIONS.values():
        for model, expected in (POOLED_NAME, "a"), (SERVED_NAME, "plain"):
            with engines_used([*engines, plain]) as names:
                kind(Task("two clusters"), stream=False, model=model).take_turn(clients, must_call=False)
            assert names == [expected]
    with pytest.raises(openai.NotFoundError, match="neither"):
        clients.openai.responses.create(model="neither", input="Hello")


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/responses"])
def test_a_higher_class_overtakes_a_lower_one_in_the_engines_queue(start_gateway, engines, path):
    engine = engines[0]
    classes = [
        {"name": "batch", "preset": "agent-64k"},
        {"name": "interactive", "preset": "agent-64k", "priority": 5},
    ]
    definition = colocated(engine).model_copy(update={"workload": Workload(classes=classes)})
    gateway = client_of(start_gateway(definition))
    hello = [{"role": "user", "content": "Hello"}]
    body = {"model": POOLED_NAME, "temperature": 0}
    if path == "/v1/responses":
        body |= {"input": hello, "max_output_tokens": 100}
    else:
        body |= {"messages": hello, "max_tokens": 100}
    finished = []

    def send(name):
        gateway.post(path, json=body, headers={"X-Twinpath-Class": name}).raise_for_status()
        finished.append(name)

    complete(gateway, [1], 1)  # by now it has met the connector, which takes a place in the engine's queue
    with ThreadPoolExecutor() as threads, occupied(engine, requests=1):
        threads.submit(send, "batch")
        eventually(lambda: requests_at(engine) == 2)
        threads.submit(send, "interactive")
        eventually(lambda: requests_at(engine) == 3)
    assert finished == ["interactive", "batch"]


def test_a_full_engine_costs_a_503_only_if_no_other_has_room_and_stays_in_service(start_gateway, engines):
    url = start_gateway(colocated(*engines[:2]))
    clients = Clients(url)
    expected = answer(clients, "chat").text
    with occupied(engines[0], MAX_REQUESTS):
        assert [answer(clients, api).text for api in CONVERSATIONS] == [expected] * len(CONVERSATIONS)
        with occupied(engines[1], MAX_REQUESTS):
            for api, library in ("chat", openai), ("messages", anthropic), ("responses", openai):
                for stream in False, True:
                    with pytest.raises(library.APIStatusError) as raised:
                        answer(clients, api, stream)
                    assert raised.value.status_code == 503
                    assert int(raised.value.response.headers["Retry-After"]) > 0
                    assert sum_of_series(client_of(url), "twinpath_gateway_in_service") == 2
    assert answer(clients, "chat").text == expected


@contextmanager
def load(gateway, plain):
    """Keep clients at work. Any error, or any answer but the plain engine's, fails the test."""
    stop = Event()
    seeds = count()

    def work():
        while not stop.is_set():
            check(gateway, plain, tokens(200, f"load {next(seeds)}"), max_tokens=8)

    with ThreadPoolExecutor(LOAD_CLIENTS) as threads:
        working = [threads.submit(work) for _ in range(LOAD_CLIENTS)]
        try:
            yield
        finally:
            stop.set()
        for client in working:
            client.result()


def wait_for_requests(engine):
    """Wait until the engine has served more requests than the gateway's own probes would explain."""
    served = Rise(engine, "request_success_total")
    eventually(lambda: served() >= 5)


def test_one_engine_joins_and_another_drains_and_leaves_under_load(stack, engines, plain):
    leaving, joining, _ = engines
    stack.start_twinpath_up()
    cluster = SteeredCluster(stack, colocated(leaving), free_port())
    wait_until_healthy(cluster.url)
    drain = f"instances/{leaving.name}/drain"
    with load(client_of(cluster.url), plain):
        wait_for_requests(leaving)
        cluster.declare(colocated(leaving, joining))
        wait_for_requests(joining)

        cluster.api.post(f"clusters/{cluster.name}/{drain}").raise_for_status()
        eventually(lambda: cluster.get(drain)["finished"])
        assert not requests_at(leaving)
        with engines_used(engines) as names:
            wait_for_requests(joining)
            cluster.declare(colocated(joining))
            wait_for_requests(joining)
        assert names == [joining.name]
