"""The Helm chart is installed on a real API server, and its containers run as processes."""

import secrets
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx
import pytest
import yaml

from benchmarks.ports import free_port
from benchmarks.stack import eventually, http_get
from tests.deployments import scenario_shaped
from tests.exporters import prometheus, vllm
from tests.kubernetes.chart import (
    CHART,
    EXAMPLE,
    ROLE_LABEL,
    render,
    templates_of,
    values_options,
    workloads_in,
)
from tests.kubernetes.containers import Pod, new_pod_address
from tests.support import program
from twin.deploy.bundle import deployment_files

PASSWORD = "a long enough password"
WORKLOAD_KINDS = "deployments,statefulsets,daemonsets"


def custom_resource(kind, group):
    """Return a definition that takes any object of this kind. The operator's own would check its fields."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module", autouse=True)
def operators(kubernetes):
    kubernetes.apply(
        custom_resource("ServiceMonitor", "monitoring.coreos.com"),
        custom_resource("LeaderWorkerSet", "leaderworkerset.x-k8s.io"),
    )
    kubernetes.kubectl("wait", "--for=condition=Established", "--all", "customresourcedefinitions")


def helm_upgrade(kubernetes, namespace, *values, hooks=False):
    options = values_options(kubernetes.stack.folder, values)
    options += ["--timeout=3m"] if hooks else ["--no-hooks"]
    result = kubernetes.run("helm", "upgrade", "--install", "twinpath", CHART, "-n", namespace, *options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def stored(kubernetes, namespace, kinds):
    return yaml.safe_load(kubernetes.kubectl("get", kinds, "-n", namespace, "-o", "json"))["items"]


def plan_values(shape, file="values.yaml"):
    return yaml.safe_load(deployment_files(scenario_shaped(shape), "agents")[file])


def test_the_api_server_takes_the_example_and_a_plans_values_and_only_the_node_agents_are_privileged(
    kubernetes,
):
    namespace = kubernetes.new_namespace()
    kubernetes.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    every_secret = yaml.safe_load((CHART / "values.yaml").read_text())["secrets"]
    extras = {
        "secrets": {name: {"name": "twinpath"} for name in every_secret},
        "images": {"pullSecrets": ["pull"]},
    }
    for values in (
        [EXAMPLE, extras],
        [plan_values("DualPath with wide EP")],
        [plan_values("MTP", "values-sglang.yaml")],
    ):
        objects = render(
            *values, namespace=namespace, release="a.release-with-the-longest-name-that-helm-permits-123"
        )
        documents = yaml.safe_dump_all(objects)
        kubernetes.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", input=documents)

        # Pod Security judges pods, and nothing here checks the templates inside a LeaderWorkerSet.
        for name, workload in workloads_in(objects).items():
            for template in templates_of(workload)[:2]:
                # No RuntimeClass exists here.
                spec = {key: value for key, value in template["spec"].items() if key != "runtimeClassName"}
                pod = {"metadata": template["metadata"] | {"name": name}, "spec": spec}
                options = {"dryRun": "All", "fieldValidation": "Strict"}
                reply = kubernetes.client.post(
                    f"/api/v1/namespaces/{namespace}/pods", params=options, json=pod
                )
                if name == "node-agent":
                    assert 'uses restricted volume type "hostPath"' in reply.json()["message"]
                else:
                    assert reply.is_success, reply.text


def rights_of(kubernetes, account, namespace, where):
    """Return the account's rights in the namespace `where`, as (verb, resource)."""
    reply = kubernetes.client.post(
        "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
        headers={"Impersonate-User": f"system:serviceaccount:{namespace}:{account}"},
        json={"spec": {"namespace": where}},
    )
    rules = reply.raise_for_status().json()["status"]["resourceRules"]
    return {(verb, resource) for rule in rules for verb in rule["verbs"] for resource in rule["resources"]}


def test_an_upgrade_changes_the_pools_and_the_watchers_may_only_list_and_watch_pods(kubernetes):
    namespace, other = kubernetes.new_namespace(), kubernetes.new_namespace()
    everyones = rights_of(kubernetes, "default", namespace, namespace)

    def have_rights(where, rights):
        accounts = "twinpath-gateway", "twinpath-engine-agent"
        return all(rights_of(kubernetes, each, namespace, where) - everyones == rights for each in accounts)

    watching = {("list", "pods"), ("watch", "pods")}
    notes = helm_upgrade(kubernetes, namespace, EXAMPLE)
    assert "https://twinpath.example" in notes
    eventually(lambda: have_rights(namespace, watching))
    assert have_rights(other, set())

    helm_upgrade(kubernetes, namespace, EXAMPLE, {"engines": {"pools": {"decode": {"autoscaled": True}}}})
    assert workloads_in(stored(kubernetes, namespace, "deployments"))["decode"]["spec"]["replicas"] == 2

    both = {"discovery": {"namespaces": [namespace, other]}}
    helm_upgrade(kubernetes, namespace, EXAMPLE, plan_values("TP across hosts"), both)
    eventually(lambda: have_rights(other, watching))
    workloads = workloads_in(stored(kubernetes, namespace, f"{WORKLOAD_KINDS},leaderworkersets"))
    assert workloads["colocated"]["kind"] == "LeaderWorkerSet"
    assert "prefill" not in workloads


def install_with_its_job(kubernetes, namespace, *values):
    """Install the chart, and play the job's controller and kubelet while Helm waits for its hook."""
    job_path = f"/apis/batch/v1/namespaces/{namespace}/jobs/twinpath-migration"
    with ThreadPoolExecutor() as background:
        helm = background.submit(helm_upgrade, kubernetes, namespace, *values, hooks=True)
        eventually(lambda: helm.done() or kubernetes.client.get(job_path).is_success)
        assert not helm.done(), helm.result()
        try:
            assert stored(kubernetes, namespace, WORKLOAD_KINDS) == []
            Pod(kubernetes, kubernetes.client.get(job_path).json(), hosts={}).run_to_completion()
        finally:
            now = datetime.now(UTC).isoformat()
            conditions = [{"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")]
            status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
            headers = {"Content-Type": "application/merge-patch+json"}
            kubernetes.client.patch(
                f"{job_path}/status", json={"status": status}, headers=headers
            ).raise_for_status()
        return helm.result()


def start_an_engine(kubernetes, namespace):
    """Start an emulated engine, and then give it a pod that is ready."""
    port = free_port()
    emulate = ["twinpath-agent", "emulate", "h200-colocated", "--instance=c0", f"--port={port}"]
    kubernetes.stack.start("engine", *emulate, "--served-model-name=agents")
    container = {
        "name": "vllm",
        "image": "vllm",
        "args": ["--port", str(port), "--tensor-parallel-size", "4"],
        "ports": [{"name": "http", "containerPort": port}],
    }
    pods = f"/api/v1/namespaces/{namespace}/pods"
    pod = {
        "metadata": {"name": "vllm-0", "labels": {ROLE_LABEL: "both"}},
        "spec": {"nodeName": "gpu-1", "containers": [container]},
    }
    pod = kubernetes.client.post(pods, json=pod).raise_for_status().json()
    pod["status"] |= {
        "phase": "Running",
        "podIP": "127.0.0.1",
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    return lambda: kubernetes.client.put(f"{pods}/vllm-0/status", json=pod).raise_for_status()


def make_the_secret(kubernetes, namespace, **given):
    keys = ["secret-key", "agent-token", "metrics-token", "prometheus-source-token", "gateway-key"]
    data = {key: secrets.token_hex(32) for key in keys}
    data |= {key.replace("_", "-"): value for key, value in given.items()}
    secret = {"metadata": {"name": "twinpath"}, "stringData": data}
    kubernetes.client.post(f"/api/v1/namespaces/{namespace}/secrets", json=secret).raise_for_status()
    return data


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_a_first_install_serves_with_the_charts_own_commands_environment_and_accounts(
    kubernetes, exporter, tmp_path
):
    program("initdb")
    program("redis-server")
    stack = kubernetes.stack
    stack.start_stores()
    namespace = kubernetes.new_namespace()
    secret = make_the_secret(
        kubernetes,
        namespace,
        database_url=stack.environment["DATABASE_URL"],
        redis_url=stack.environment["REDIS_URL"],
        alertmanager_url=exporter("").url,
    )
    other_fleet = {exporter(vllm()).address: {"namespace": "chat"}}
    with prometheus(tmp_path, other_fleet) as prometheus_url:
        values = {
            "model": "qwen3-235b-a22b",
            "engines": {"enabled": False},
            "controlPlane": {"manifest": "clusters: [{name: agents, slo: {ttft_s: 7}}]"},
            "prometheusSource": {"url": prometheus_url, "stepSeconds": 1, "extraArgs": ["--backfill=0"]},
            "shutdownDelaySeconds": 0,
        }
        notes = install_with_its_job(kubernetes, namespace, EXAMPLE, values)

        web_address = new_pod_address()
        hosts = {f"twinpath-web.{namespace}.svc": web_address}
        pods = {
            name: Pod(kubernetes, workload, hosts, web_address if name == "web" else None).start()
            for name, workload in workloads_in(stored(kubernetes, namespace, WORKLOAD_KINDS)).items()
        }
        make_the_engine_ready = start_an_engine(kubernetes, namespace)
        for pod in pods.values():
            eventually(lambda pod=pod: pod.passes("livenessProbe"))
        assert pods["gateway"].passes("startupProbe")
        assert not pods["gateway"].passes("readinessProbe")
        make_the_engine_ready()
        for pod in pods.values():
            eventually(lambda pod=pod: pod.passes("readinessProbe"))

        check_that_every_agent_reports(pods["web"], secret)
    check_that_prometheus_can_scrape(kubernetes, namespace, pods, secret)
    check_that_the_first_admin_signs_in(pods["web"], notes)
    check_that_requests_outlast_their_pods_termination(pods["gateway"], pods["web"], secret)
    for name in set(pods) - {"gateway", "web"}:
        pods[name].terminate()
    for name in set(pods) - {"web"}:
        assert pods[name].wait_for_exit() == 0, name


def check_that_every_agent_reports(web, secret):
    api = httpx.Client(
        base_url=f"{web.url()}/api/v1/", headers=bearer(secret["metrics-token"]), trust_env=False
    )

    def status(cluster):
        return api.get(f"clusters/{cluster}/status").raise_for_status().json()

    [node] = eventually(lambda: api.get("clusters/agents/inventory").json()["nodes"])
    assert node["name"] == "gpu-1"
    assert node["nics"]
    eventually(lambda: [instance["name"] for instance in status("agents")["instances"]] == ["vllm-0"])
    eventually(lambda: list(status("agents")["followers"]) == ["twinpath-gateway-0"])
    eventually(lambda: status("chat")["instances"])
    assert '"ttft_s":7' in api.get("clusters/agents").text.replace(" ", "")


def check_that_prometheus_can_scrape(kubernetes, namespace, pods, secret):
    monitors = stored(kubernetes, namespace, "servicemonitors")
    assert len(monitors) == 2
    for monitor in monitors:
        pod = pods[monitor["spec"]["selector"]["matchLabels"]["app.kubernetes.io/component"]]
        [endpoint] = monitor["spec"]["endpoints"]
        key = secret[endpoint["authorization"]["credentials"]["key"]]
        reply = http_get(pod.url(endpoint["port"]) + endpoint["path"], headers=bearer(key))
        assert 'cluster="agents"' in reply.raise_for_status().text


def check_that_the_first_admin_signs_in(web, notes):
    """The admin is made as the notes say, and signs in as if through the Ingress."""
    [line] = [line for line in notes.splitlines() if " exec " in line]
    made = web.exec(*line.partition(" -- ")[2].split(), input=PASSWORD)
    assert made.returncode == 0, made.stderr

    headers = {"Host": "twinpath.example", "Origin": "https://twinpath.example", "X-Forwarded-Proto": "https"}
    browser = httpx.Client(base_url=web.url(), headers=headers, trust_env=False)
    token = browser.get("/login").cookies["csrftoken"]
    form = {"username": "admin", "password": PASSWORD, "csrfmiddlewaretoken": token}
    reply = browser.post("/login", data=form, headers={"Cookie": f"csrftoken={token}"})
    assert "twinpath_session" in reply.cookies


def check_that_requests_outlast_their_pods_termination(gateway, web, secret):
    """An upload stays open while a stream takes longer than the 2 s that a web server drains by default."""
    address = httpx.URL(web.url())
    with socket.create_connection((address.host, address.port), timeout=60) as upload:
        upload.sendall(b"POST /login HTTP/1.1\r\nHost: localhost\r\nContent-Length: 3\r\n\r\na=")
        request = {
            "model": "agents",
            "prompt": "Hello",
            "max_tokens": 400,
            "ignore_eos": True,
            "stream": True,
        }
        url = f"{gateway.url()}/v1/completions"
        headers = bearer(secret["gateway-key"])
        with httpx.stream("POST", url, json=request, headers=headers, trust_env=False, timeout=60) as stream:
            lines = stream.raise_for_status().iter_lines()
            next(lines)
            gateway.terminate()
            web.terminate()
            assert "data: [DONE]" in list(lines)
        assert stream.elapsed.total_seconds() > 2
        upload.sendall(b"b")
        assert upload.recv(12) == b"HTTP/1.1 403"
    web.wait_for_exit()
