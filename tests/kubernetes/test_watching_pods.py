"""The agent and the gateway watch a real API server, whose pods stand for emulated engines."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from agents.kubernetes.fleet import PodFleet
from agents.kubernetes.instances import PodOptions
from benchmarks.ports import free_port
from benchmarks.stack import answers_ok, eventually
from tests.gateway.emulated import answered_by, emulate, http_of
from tests.kubernetes.pods import SELECTOR, Pods, group_member, pod, running
from tests.support import command
from twin.specs.pods import Declared

NIXL = ["--kv-transfer-config", '{"kv_connector": "NixlConnector", "kv_role": "kv_both"}']


@pytest.fixture(scope="module")
def engines(kubernetes):
    """These are two emulated colocated engines, slow enough for a request to be seen in flight."""
    return emulate(kubernetes.stack, "colocated", speed=1)


@pytest.fixture
def pods(kubernetes):
    return Pods(kubernetes)


@pytest.fixture
def watch(kubernetes, pods, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(kubernetes.kubeconfig))
    fleet = PodFleet(PodOptions(SELECTOR, [pods.namespace]), Declared())
    fleet.start()
    yield fleet
    fleet.stop()


def serving(instance, *more):
    """Return the keys of a container that stands for the emulated instance."""
    return {"command": ["vllm", "serve", "m", "--port", str(httpx.URL(instance.url).port), *more]}


def wait_for(fleet, **states):
    expected = {name.replace("_", "-"): state for name, state in states.items()}
    eventually(lambda: {each.name: each.state for each in fleet.instances or ()} == expected)
    return fleet.instances


def sample(kubeconfig, *options):
    return command("twinpath-agent", "sample", "--json", *options, KUBECONFIG=str(kubeconfig))


def test_sample_prints_the_pods_of_the_kubeconfigs_namespace_with_a_role_that_can_only_read_them(
    kubernetes, pods, engines
):
    in_namespace = ["--namespace", pods.namespace]
    kubernetes.kubectl("create", "serviceaccount", "reader", *in_namespace)
    token = kubernetes.token_of("reader", pods.namespace)
    kubeconfig = kubernetes.write_kubeconfig("reader", token, pods.namespace)
    pods.add(pod("a", labels={"side": "prefill"}, **serving(engines.instances[0])))
    pods.add(pod("b", labels={"side": "decode"}, **serving(engines.instances[1])), ready=False)
    pods.add(pod("other", labels={"app": "web"}))

    refused = sample(kubeconfig, "--kubernetes", SELECTOR)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "a Role to list and watch pods" in " ".join(refused.stderr.split())

    kubernetes.kubectl("create", "role", "pods", "--verb=list,watch", "--resource=pods", *in_namespace)
    binding = ["--role=pods", f"--serviceaccount={pods.namespace}:reader"]
    kubernetes.kubectl("create", "rolebinding", "pods", *binding, *in_namespace)
    reading = json.loads(sample(kubeconfig, "--kubernetes", SELECTOR, "--role-label", "side").stdout)
    assert [(each["name"], each["role"], each["state"]) for each in reading["pods"]] == [
        ("a", "prefill", "ready"),
        ("b", "decode", "unready"),
    ]
    assert (reading["engines"][0]["instance"], reading["engines"][0]["running"]) == ("a", 0)
    assert reading["pods"][0]["kv_cache_tokens"] == pytest.approx(100_000, rel=0.01)


def test_options_that_cannot_work_are_refused(kubernetes, write):
    unreachable = kubernetes.kubeconfig.read_text().replace(str(kubernetes.port), str(free_port()))
    cases = [
        (kubernetes.kubeconfig, ["--kubernetes", "app in vllm"], "as a label selector"),
        (kubernetes.kubeconfig, ["--kubernetes", " "], "every pod"),
        (kubernetes.kubeconfig, ["--namespace", "a"], "no effect without --kubernetes"),
        (kubernetes.write_kubeconfig("wrong", "secret"), ["--kubernetes", SELECTOR], "check the credentials"),
        (write("broken", "token: [secret"), ["--kubernetes", SELECTOR], "not valid YAML"),
        ("missing", ["--kubernetes", SELECTOR], "set KUBECONFIG"),
        (write("unreachable", unreachable), ["--kubernetes", SELECTOR], "Connection refused"),
    ]
    for kubeconfig, options, words in cases:
        result = sample(kubeconfig, *options)
        message = " ".join(result.stderr.split())
        assert (result.returncode, words in message, "secret" in message) == (2, True, False), message


def test_a_broken_watch_keeps_its_pods_and_resumes_with_what_it_missed(kubernetes, pods, watch, engines):
    pods.add(pod("a", **serving(engines.instances[0])))
    wait_for(watch, a="ready")
    kubernetes.process.kill()
    eventually(lambda: "cannot be watched" in (watch.problem or ""))
    assert watch.next_report() is None
    wait_for(watch, a="ready")

    kubernetes.restart()
    pods.remove("a")
    pods.add(pod("b", **serving(engines.instances[1])))
    wait_for(watch, b="ready")
    eventually(lambda: watch.problem is None)
    pods.terminate("b")
    wait_for(watch, b="terminating")


def test_a_group_joins_with_its_last_worker_and_one_bad_pod_hides_no_other(pods, watch, engines):
    leader, worker = (
        group_member("big", index, 2, "both", **serving(engines.instances[0])) for index in (0, 1)
    )
    pods.add(leader)
    pods.add(pod("typo", "decod"))
    pods.add(pod("images", "encode"))
    pods.add(pod("deaf", args=["--port", str(free_port())]))
    wait_for(watch, big_0="unready", deaf="unready")
    pods.add(worker)
    group, _ = wait_for(watch, big_0="ready", deaf="unready")
    assert group.nodes == ["node-big-0", "node-big-0-1"]
    eventually(lambda: "Connection refused" in watch.instances[1].detail)
    assert watch.problem.startswith("the pod typo is left out")


def test_pods_of_another_model_are_left_out_even_once_they_are_the_more(pods, watch, engines, exporter):
    other = exporter('vllm:num_requests_running{engine="0",model_name="other"} 0\n')
    pods.add(pod("ours", **serving(engines.instances[0])))
    wait_for(watch, ours="ready")
    for name in "a", "b":
        pods.add(pod(name, args=["--port", other.address.rpartition(":")[2]]))
    eventually(lambda: (watch.problem or "").count("it serves 'other', and the others 'model'") == 2)
    pods.set_status("ours", running(ready=False))
    wait_for(watch, ours="unready")
    assert len(watch.next_report().problems) == 2


def test_a_role_label_that_no_pod_has_is_reported(kubernetes, pods):
    pods.add(pod("a"), ready=False)
    options = ["--kubernetes", SELECTOR, "--namespace", pods.namespace, "--role-label", "side"]
    reading = json.loads(sample(kubernetes.kubeconfig, *options).stdout)
    assert "no pod has the label side" in reading["collectors"]["pods"]["detail"]


def test_decode_pods_do_all_the_work_until_there_is_a_prefill_pod(pods, watch, engines):
    pods.add(pod("d", "decode", **serving(engines.instances[0], *NIXL)))
    assert wait_for(watch, d="ready")[0].role == "colocated"
    pods.add(pod("p", "prefill", **serving(engines.instances[1], *NIXL)))
    assert [each.role for each in wait_for(watch, d="ready", p="ready")] == ["decode", "prefill"]


def test_a_gateway_follows_pods_and_restarts_while_the_control_plane_is_away(kubernetes, pods, engines):
    stack = kubernetes.stack
    control_plane = stack.start_twinpath_up()
    api = stack.client(stack.token("operator"))
    entry = {"name": "c", "cluster": {"model": "qwen2.5-32b"}}
    api.post("apply", json={"version": 1, "clusters": [entry]}).raise_for_status()
    port = free_port()
    options = ["--server", stack.urls[0], "--cluster", "c", "--port", port]
    options += ["--kubernetes", SELECTOR, "--namespace", pods.namespace]
    environment = {"TWINPATH_TOKEN": stack.token("agent"), "KUBECONFIG": str(kubernetes.kubeconfig)}
    process = stack.start("gateway", "twinpath-agent", "gateway", *options, **environment)
    gateway = http_of(f"http://127.0.0.1:{port}")
    first, second = engines.instances

    def complete(output_tokens=1):
        body = {"model": "model", "prompt": "Hello", "max_tokens": output_tokens, "ignore_eos": True}
        return gateway.post("/v1/completions", json=body).raise_for_status().json()

    def health():
        return gateway.get("/health").json()

    eventually(lambda: answers_ok(f"{gateway.base_url}/livez"))
    eventually(lambda: "no pod is ready" in gateway.get("/health").text)
    pods.add(pod("old", **serving(first)))
    eventually(lambda: answers_ok(f"{gateway.base_url}/health"))
    control_plane.kill()

    with ThreadPoolExecutor() as clients:
        long_answer = clients.submit(complete, 400)
        eventually(lambda: health()["in_flight"] == 1)
        pods.terminate("old")
        eventually(lambda: health()["out_of_service"] == 1)
        waiting = clients.submit(complete)
        eventually(lambda: health()["queued"] == 1)
        pods.add(pod("new", **serving(second)))
        assert waiting.result()["usage"]["completion_tokens"] == 1
        assert long_answer.result()["usage"]["completion_tokens"] == 400
    assert answered_by(engines) == {first.name: 1, second.name: 1}

    process.kill()
    pods.set_status("new", running(ready=False))
    pods.add(pod("newest", **serving(first)))
    process.start()
    eventually(lambda: answers_ok(f"{gateway.base_url}/health"))
    complete()
    assert answered_by(engines) == {first.name: 2, second.name: 1}
    assert "Traceback" not in process.log.read_text()
