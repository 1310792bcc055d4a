"""Gateways on a real control plane: two on one cluster, one on two clusters, and engines that come and go."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from threading import Event

import pytest

from benchmarks.pools import wait_until_healthy
from benchmarks.ports import free_port
from benchmarks.stack import eventually
from tests.gateway.emulated import answered_by, emulate, http_of
from tests.gateway.mocks import CHAT, metric_of
from twin.schema import brief

CLASSES = [{"name": "people", "priority": 1, "slo": {"ttft_s": 1e-6}}, {"name": "batch"}]


@pytest.fixture(scope="module")
def api(embedded):
    return embedded.client(embedded.token("operator"))


def declare(api, fleet, **more):
    keys = {
        key: value for key, value in brief(fleet).items() if key in ("name", "cluster", "nodes", "instances")
    }
    api.post("clusters", json=keys | more).raise_for_status()


def start_gateway(stack, clusters, *options, tokens):
    port = free_port()
    command = ["twinpath-agent", "gateway", "--server", stack.urls[0], "--port", port, *options]
    for cluster in clusters:
        command += ["--cluster", cluster]
    process = stack.start(f"gateway-{port}", *command, TWINPATH_TOKEN=tokens)
    return process, http_of(f"http://127.0.0.1:{port}")


def say(gateway, *contents, model="model"):
    roles = ["user", "assistant"] * len(contents)
    messages = [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]
    body = {"model": model, "messages": messages, "max_tokens": 4}
    return gateway.post(CHAT, json=body).raise_for_status().json()


@contextmanager
def under_load(gateway, class_name):
    """No request may fail. They stream, since a colocated engine shows its first token in no other way."""
    stop = Event()
    numbers = count()

    def keep_asking():
        while not stop.wait(0.02):
            body = {"model": "model", "prompt": f"Question {next(numbers)}", "max_tokens": 4, "stream": True}
            reply = gateway.post("/v1/completions", json=body, headers={"X-Twinpath-Class": class_name})
            assert reply.text.endswith("data: [DONE]\n\n")

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking) for _ in range(3)]
        try:
            yield
        finally:
            stop.set()
    for client in clients:
        client.result()


def test_two_gateways_share_a_cluster_and_are_told_if_they_share_a_name(embedded, api):
    fleet = emulate(embedded, "colocated", name="shared")
    declare(api, fleet)
    token = embedded.token("agent")
    started = [start_gateway(embedded, ["shared"], tokens=token) for _ in range(2)]
    (first, one), (second, other) = started
    wait_until_healthy(one.base_url, other.base_url)
    for process, gateway in started:
        eventually(lambda process=process: "give each its own --name" in process.log.read_text())
        assert metric_of(gateway, "peers") == 1
    eventually(
        lambda: "also named gateway" in str(api.get("clusters/shared/status").json()["failed_collectors"])
    )

    for number in range(12):
        question = f"{number} " + "word " * 1000
        say(one, question)
        assert (
            say(other, question, "tok " * 4, "And?")["usage"]["prompt_tokens_details"]["cached_tokens"] > 1000
        )
    assert all(answered_by(fleet).values())

    second.popen.send_signal(signal.SIGTERM)
    assert second.popen.wait(30) == 0
    assert "Traceback" not in second.log.read_text()
    eventually(lambda: metric_of(one, "peers") == 0)
    eventually(lambda: api.get("clusters/shared/status").json()["failed_collectors"] == {})
    first.kill()


def test_one_gateway_serves_two_clusters_whose_engines_drain_leave_and_join_under_load(embedded, api):
    pooled = emulate(embedded, "colocated", name="pooled", speed=1)
    declare(api, pooled, workload={"classes": CLASSES})
    declare(api, emulate(embedded, "pair", "sglang", name="paired", model="other"))
    tokens = [embedded.token("agent") for _ in range(3)]
    refused, _ = start_gateway(embedded, ["pooled", "paired"], "--name", "refused", tokens=tokens[2])
    assert refused.popen.wait(60) == 2
    assert "a token for each --cluster" in " ".join(refused.log.read_text().split())

    process, gateway = start_gateway(embedded, ["pooled", "paired"], tokens=",".join(tokens[:2]))
    wait_until_healthy(gateway.base_url)
    eventually(lambda: all(gateway.get("/health").json()["clusters"].values()))
    assert say(gateway, "Hello", model="other")["model"] == "other"

    leaving = pooled.instances[1]
    route = f"clusters/pooled/instances/{leaving.name}"
    with under_load(gateway, "people"):
        eventually(lambda: answered_by(pooled)[leaving.name])
        eventually(
            lambda: api.get("clusters/pooled/status").json()["classes"]["people"]["within_slo"] is False
        )
        api.post(f"{route}/drain").raise_for_status()
        eventually(lambda: api.get(f"{route}/drain").json()["finished"])
        drained = answered_by(pooled)
        api.delete(route).raise_for_status()
        eventually(lambda: answered_by(pooled)["c0"] > drained["c0"] + 20)
        assert answered_by(pooled)[leaving.name] == drained[leaving.name]

        joining = brief(leaving) | {"name": "again", "new_nodes": [{"name": name} for name in leaving.nodes]}
        api.post("clusters/pooled/instances", json=joining).raise_for_status()
        eventually(lambda: answered_by(pooled)[leaving.name] > drained[leaving.name])
    assert "again has joined" in process.log.read_text()

    process.popen.send_signal(signal.SIGTERM)
    assert process.popen.wait(30) == 0
    assert "Traceback" not in process.log.read_text()
