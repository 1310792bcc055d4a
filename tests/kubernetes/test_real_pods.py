"""Real controllers roll pods that run real vLLM, behind a gateway that is told nothing but the model."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from threading import Event

import httpx
from playwright.sync_api import expect

from benchmarks.ports import free_port
from benchmarks.real.engine import ENVIRONMENT, MODELS, START_WITHIN_S, connector_option, vllm_command
from benchmarks.stack import answers_ok, eventually
from tests.alertmanager import Alertmanager
from tests.e2e.conftest import page  # noqa: F401 (it is a fixture)
from tests.engines.rig import engine_environment, require_engines, tokens
from tests.kubernetes.kubelet import Kubelet
from tests.kubernetes.pods import SELECTOR, Pods

CLIENTS = 2
OUTPUT_TOKENS = 8
PRE_STOP_S = 5
"""The engine serves for this long after its pod has begun to terminate, so that its requests can finish."""


def deployment(role, folder):
    port = free_port()
    connector = connector_option(role, folder / "store", host="$(POD_IP)")
    environment = ENVIRONMENT | engine_environment(folder) | {"TWINPATH_CONNECTOR_KEY": "k" * 32}
    container = {
        "name": "main",
        "image": "engine",
        "command": [str(word) for word in (*vllm_command("gqa", "$(POD_IP)", port), *connector)],
        "env": [{"name": name, "value": value} for name, value in environment.items()],
        "readinessProbe": {"httpGet": {"path": "/health", "port": port}},
        "lifecycle": {"preStop": {"sleep": {"seconds": PRE_STOP_S}}},
    }
    labels = {"app": "engine", "llm-d.ai/role": role}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": role}, "spec": spec}


@contextmanager
def traffic(gateway):
    """Stream answers without a pause, and yield the list of their statuses. Each must be whole."""
    stop = Event()
    seeds = count()
    answered = []

    def send():
        while not stop.wait(0.5):
            body = {"model": "model", "prompt": tokens(150, next(seeds)), "max_tokens": OUTPUT_TOKENS}
            usage = {"stream": True, "stream_options": {"include_usage": True}, "ignore_eos": True}
            response = gateway.post("/v1/completions", json=body | usage)
            assert response.status_code == 200, response.text
            *_, last, done = [line.removeprefix("data: ") for line in response.text.splitlines() if line]
            assert (json.loads(last)["usage"]["completion_tokens"], done) == (OUTPUT_TOKENS, "[DONE]")
            answered.append(response.status_code)

    with ThreadPoolExecutor(CLIENTS) as clients:
        sending = [clients.submit(send) for _ in range(CLIENTS)]
        try:
            yield answered
        finally:
            stop.set()
        for client in sending:
            client.result()


def test_the_gateway_and_the_dashboard_follow_pods_and_a_lost_one_pages(kubernetes, page, tmp_path):  # noqa: F811
    require_engines()
    stack = kubernetes.stack
    pods = Pods(kubernetes)
    kubernetes.start_controllers()
    (stack.folder / "store").mkdir()
    deployments = [deployment(role, stack.folder) for role in ("prefill", "decode")]
    kubernetes.apply(*deployments, namespace=pods.namespace)

    with Kubelet(stack, pods) as kubelet, Alertmanager(tmp_path) as alertmanager:
        stack.environment["TWINPATH_ALERTMANAGER_URL"] = alertmanager.url
        stack.start_twinpath_up()
        api = stack.client(stack.token("operator"))
        watching = ["--server", stack.urls[0], "--cluster", "prod", "--kubernetes", SELECTOR]
        watching += ["--namespace", pods.namespace]
        environment = {"TWINPATH_TOKEN": stack.token("agent"), "KUBECONFIG": str(kubernetes.kubeconfig)}
        port = free_port()
        serving = ["--port", port, "--model", MODELS / "gqa"]
        stack.start("gateway", "twinpath-agent", "gateway", *watching, *serving, **environment)
        stack.start("agent", "twinpath-agent", "run", *watching, "--no-host", **environment)
        gateway = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120)
        eventually(lambda: answers_ok(f"{gateway.base_url}/health"), START_WITHIN_S)

        def declared():
            return {each["role"]: each for each in api.get("clusters/prod").json()["instances"]}

        first = declared()
        assert {each["connector"] for each in first.values()} == {"dualpath"}
        page.goto(stack.login_link())
        page.goto(f"{stack.urls[0]}/clusters/prod/topology")
        listed = page.locator("section", has=page.get_by_role("heading", name="Pods"))
        expect(listed).to_contain_text(first["decode"]["name"])

        with traffic(gateway) as answered:
            eventually(lambda: answered)
            kubernetes.kubectl("rollout", "restart", "deployment/decode", "--namespace", pods.namespace)
            old_engine = kubelet.processes[first["decode"]["name"]]
            eventually(lambda: old_engine.popen.poll() is not None, START_WITHIN_S)
            expect(listed).not_to_contain_text(first["decode"]["name"])
            before = len(answered)
            eventually(lambda: len(answered) >= before + 2 * CLIENTS)
        second = declared()
        assert second["prefill"] == first["prefill"]
        assert second["decode"]["name"] != first["decode"]["name"]
        expect(listed).to_contain_text(second["decode"]["name"])
        assert "engine_failures_total{" not in gateway.get("/metrics").text
        status = api.get("clusters/prod/status").json()
        assert {each["name"] for each in status["instances"]} == {each["name"] for each in second.values()}
        causes = {each["diagnosis"]["cause"] for each in api.get("clusters/prod/incidents").json()["items"]}
        assert causes.isdisjoint({"failing_engines", "dead_engines", "node_lost"})

        lost = second["decode"]["name"]
        kubelet.processes[lost].kill()
        [alert] = eventually(lambda: alertmanager.notified("firing", kind="instance_lost"))
        assert (alert["labels"]["cluster"], alert["labels"]["subject"]) == ("prod", lost)
        page.goto(alert["generatorURL"])
        expect(page.locator("body")).to_contain_text(f"The instance {lost} is down")
    for name in "gateway", "agent":
        assert "Traceback" not in stack.processes[name].log.read_text()
