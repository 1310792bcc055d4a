"""Plain colocated vLLM engines, watched by node agents that are given no role."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count
from threading import Event

import pytest

from benchmarks.real.cluster import definition_of, node_of
from benchmarks.stack import eventually
from tests.engines.rig import complete, launch_engine, tokens
from twin.schema import brief

BATCH_SEQUENCES = 2
CLIENTS_PER_ENGINE = 8
SHARED_TOKENS = 128
NEW_TOKENS = 16
OUTPUT_TOKENS = 4


@contextmanager
def traffic(engines):
    """Keep more requests at each engine than its batch takes. All prompts begin with the same block."""
    stop = Event()
    seeds = count(1)

    def send(engine):
        while not stop.is_set():
            complete(engine.http, tokens(SHARED_TOKENS, 0) + tokens(NEW_TOKENS, next(seeds)), OUTPUT_TOKENS)

    with ThreadPoolExecutor(CLIENTS_PER_ENGINE * len(engines)) as clients:
        sending = [clients.submit(send, engine) for engine in engines * CLIENTS_PER_ENGINE]
        try:
            yield
        finally:
            stop.set()
        for client in sending:
            client.result()


def declare(api, engines):
    pools = brief(definition_of("declared", "gqa", {"colocated": engines}, connector=False).cluster)
    policy = {"preset": "stock", "batch_sequences": BATCH_SEQUENCES}
    entry = {"name": "declared", "cluster": pools | {"storage": "none"}, "policy": policy}
    api.post("apply", json={"version": 1, "clusters": [entry]}).raise_for_status()


def watch(stack, cluster, engines):
    token = stack.token("agent")
    for engine in engines:
        options = ["--server", stack.urls[0], "--cluster", cluster, "--name", node_of(engine)]
        command = ["twinpath-agent", "run", *options, "--engine", engine.url]
        stack.start(f"{cluster}-{engine.name}", *command, TWINPATH_TOKEN=token)


def status_once_diagnosed(api, cluster):
    status = api.get(f"clusters/{cluster}/status").json()
    is_diagnosed = status.get("diagnosis", {}).get("cause") == "token_budget"
    return (
        is_diagnosed
        and status["engines_reporting"]["colocated"] == 2
        and status["waiting"]["colocated"]
        and status
    )


def lost_instances(api, cluster):
    alerts = api.get("alerts", params={"cluster": cluster}).json()["items"]
    return [alert for alert in alerts if alert["kind"] == "instance_lost"]


def test_they_show_up_with_a_diagnosis_and_a_prediction_and_a_killed_one_is_named(stack):
    engines = [launch_engine(stack, name, "gqa", ["--max-num-seqs", BATCH_SEQUENCES]) for name in "ab"]
    stack.environment["TWINPATH_ALERT_AFTER_S"] = "4"
    stack.start_twinpath_up()
    api = stack.client(stack.token("operator"))
    declare(api, engines)  # The time that a prediction leaves after a change passes while the engines start.
    for engine in engines:
        engine.wait_until_ready()

    with traffic(engines):
        for cluster in "undeclared", "declared":
            watch(stack, cluster, engines)
        for cluster in "undeclared", "declared":
            status = eventually(partial(status_once_diagnosed, api, cluster))
            assert status["shape"] == {"roles": ["colocated"], "has_store": False}
            assert 0 < status["kv_usage"]["colocated"] < 0.8
        prediction = eventually(lambda: api.get("clusters/declared/drift").json()["items"], within_s=180)[0]
        observed = api.get("clusters/declared/scenario").json()["scenario"]

    engines[1].process.kill()
    lost = eventually(lambda: lost_instances(api, "undeclared"))
    assert [alert["subject"] for alert in lost] == ["b-node-engine-0"]
    assert api.get("clusters/undeclared/status").json()["diagnosis"]["subjects"] == ["b-node-engine-0"]

    assert "declare its model" in api.get("clusters/undeclared/drift").json()["note"]
    # The twin is not calibrated to a CPU, so only its rate can be held to the measurement.
    assert prediction["drift"]["requests_per_s"] == pytest.approx(0, abs=0.25)
    assert prediction["predicted"]["ttft_s"] > 0
    assert prediction["predicted"]["tpot_s"] > 0
    assert observed["policy"] == {"preset": "stock", "batch_sequences": BATCH_SEQUENCES}
    hit_rate = SHARED_TOKENS / (SHARED_TOKENS + NEW_TOKENS)
    assert observed["workload"]["observed"]["hit_rate"] == pytest.approx(hit_rate, abs=0.05)
