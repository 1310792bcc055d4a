"""Schemathesis holds the replies of a production control plane against its OpenAPI document.

The server has data behind every route, and the tests prove that they got past the refusals to see it.
"""

import json
import subprocess
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

import httpx
import pytest
import schemathesis
from playwright.sync_api import expect
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from benchmarks.stack import COMMAND_TIMEOUT_S, Stack, eventually
from tests.e2e.wire import agent_socket, report, sample
from tests.support import TURNS, program

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
EXAMPLES_PER_OPERATION = 60
SIMULATED = {
    "name": "c",
    "simulated": True,
    "preset": "paper-27b",
    "workload": {"agents": 800, "tool_s": 10},
    "scaling": {
        "batch_ceiling": 10,
        "up_after_s": 0,
    },  # Decode's batches are larger, so it is advised to grow.
}
SMALL_RUN = {"scenario": "paper-27b", "set": {"workload.agents": 4}}
TRACE = f"{TURNS}a,900,5,0,\nb,800,5,64,\n".encode()


@dataclass
class Server:
    stack: Stack
    token: str
    api: httpx.Client
    schema: schemathesis.BaseSchema
    steady_since: float
    """The cluster `c` has had one policy and steady traffic since this time."""
    simulation: int
    """This simulation has finished."""
    agent_token: str

    def operations(self):
        return {result.ok().label for result in self.schema.get_all_operations()}


@pytest.fixture(scope="module")
def server():
    """`c` is a simulated cluster with a running twin, and `real` has an agent that went silent."""
    program("initdb")
    program("redis-server")
    with Stack(TWINPATH_ALERT_AFTER_S="1") as stack:
        stack.start_production()
        token = stack.token("admin")
        api = stack.client(token)

        api.post("clusters", json=SIMULATED).raise_for_status()
        api.put("clusters/c/policy", json={"preset": "dualpath", "beta_s": 6}).raise_for_status()
        api.post("clusters/c/faults", json={"kind": "flush", "at_s": 86400}).raise_for_status()
        api.put("users/someone", json={"role": "viewer"}).raise_for_status()
        twin = ["twinpath-agent", "twin", "--server", stack.urls[0], "--cluster", "c"]
        stack.start("twin", *twin, TWINPATH_TOKEN=stack.token("agent", "--cluster", "c"))
        agent_token = stack.token("agent")
        with agent_socket(stack, agent_token, "real") as socket:
            report(socket, sample(1))

        trace = api.post("traces", content=TRACE).json()["id"]
        simulation = api.post("simulations", json={"scenario": "paper-27b", "trace": trace}).json()["id"]
        eventually(lambda: api.get("clusters/c/status").json()["at"])
        steady_since = time.time()

        def has_items(route, **query):
            time.sleep(1)
            return api.get(route, params=query).json().get("items")

        eventually(lambda: api.get(f"simulations/{simulation}").json()["state"] == "done")
        eventually(lambda: has_items("alerts"))
        eventually(lambda: has_items("clusters/c/drift"), within_s=240)
        eventually(lambda: has_items("clusters/c/observations", since=steady_since), within_s=240)
        schema = schemathesis.openapi.from_dict(api.get("openapi.json").json())
        yield Server(stack, token, api, schema, steady_since, simulation, agent_token)


def path_parameters(template, path):
    segments = zip(template.split("/"), path.split("/"), strict=True)
    return {name.strip("{}"): value for name, value in segments if name.startswith("{")}


class CheckedClient:
    """This client checks each reply against the document, and notes which operations have answered 2xx."""

    def __init__(self, server):
        self._server = server
        self.succeeded = set()

    def __call__(self, method, route, body=None, status=None, headers=None, **query):
        """Make a request, which must succeed unless `status` names the error to expect."""
        path = f"/api/v1/{route}"
        operation = self._server.schema.find_operation_by_path(method, path)
        content = body if isinstance(body, bytes | None) else json.dumps(body)
        response = self._server.api.request(method, route, content=content, params=query, headers=headers)
        if status is None:
            assert response.is_success, f"{method} {route}: {response.text}"
            self.succeeded.add(operation.label)
        else:
            assert response.status_code == status, f"{method} {route}: {response.text}"
        case = operation.Case(path_parameters=path_parameters(operation.path, path))
        case.validate_response(response, checks=CHECKS)
        is_json = "json" in response.headers.get("Content-Type", "")
        return response.json() if is_json and response.content else None


def read_everything(call, server):
    """Read each route, and require data wherever an empty reply would also be valid."""
    for route in "clusters", "alerts", "audit", "tokens", "users", "simulations", "traces":
        assert call("GET", route)["items"], route
    for route in "policy/revisions", "faults", "drift":
        assert call("GET", f"clusters/c/{route}")["items"], route
    assert call("GET", "clusters/c/observations", since=server.steady_since)["items"]
    assert call("GET", "clusters/c/policy/diff")["changes"]
    assert call("GET", "clusters/c/status")["ttft_s"]
    assert call("GET", "clusters/c/plan")["followers"]
    assert call("GET", "export")["clusters"]
    for route in "policy", "qos", "placement", "scaling", "scenario", "nodes/prefill-0", "instances/p0":
        call("GET", f"clusters/c/{route}")

    # The inventory is read from the last sample, which is kept for only two minutes.
    with agent_socket(server.stack, server.agent_token, "real") as socket:
        report(socket, sample(2))
    for cluster in "clusters/c", "clusters/real":
        call("GET", cluster)
        assert call("GET", f"{cluster}/status")["nodes"]
        assert call("GET", f"{cluster}/inventory")["nodes"]
        assert call("GET", f"{cluster}/telemetry", since=server.steady_since - 300)["points"]
        call("GET", f"{cluster}/telemetry/nodes")
        assert call("GET", f"{cluster}/pods")["items"] == []
    assert call("GET", "clusters/c/telemetry/nodes")["times"]
    assert call("GET", "clusters/c/status", since=server.steady_since)["diagnosis"]["summary"]
    assert call("GET", "clusters/real/incidents")["items"]

    assert call("GET", f"simulations/{server.simulation}")["rows"]
    for kind in "json", "csv", "html":
        call("GET", f"simulations/{server.simulation}/export", format=kind)
    call("GET", f"simulations/{server.simulation}/choices/0/deployment")


def change_the_live_cluster(call):
    assert call("PUT", "clusters/c/policy", {"preset": "prefill-only"}, dry_run=True)["after"]
    call("PUT", "clusters/c/policy", {"preset": "adaptive"}, guard_s=60)
    call("PUT", "clusters/c/policy", {}, status=412, headers={"If-Match": '"1"'})
    call("POST", "clusters/c/policy/rollback", {"revision": 1})
    assert any(revision["guard"] for revision in call("GET", "clusters/c/policy/revisions")["items"])

    fault = call("POST", "clusters/c/faults", {"kind": "nic", "node": "decode-0", "speed": 0.5, "at_s": 600})
    call("DELETE", f"clusters/c/faults/{fault['id']}")
    call("POST", "clusters/real/faults", {"kind": "flush"}, status=409)

    assert call("POST", "clusters/c/scaling/apply")["applying"]
    call("POST", "clusters/c/scaling/apply", status=409)


def forget_a_node_and_its_agent(call, server):
    call("DELETE", "clusters/c/inventory/prefill-0", status=409)
    with agent_socket(server.stack, server.agent_token, "real") as socket:
        gone = {"name": "gone", "role": "prefill"}
        report(socket, sample(3) | {"nodes": [gone]})
    eventually(lambda: [node["stale"] for node in call("GET", "clusters/real/status")["nodes"]] == [True] * 2)
    call("DELETE", "clusters/real/inventory/gone")
    call("DELETE", "clusters/real/agents/host")


def create_change_and_delete_a_cluster(call):
    definition = {"name": "new", "preset": "paper-27b", "cluster": {"prefill": {"nodes": 2}}}
    created = call("POST", "clusters", definition)
    call("POST", "clusters", definition, status=409)
    call("PUT", "clusters/new", created)
    call("PATCH", "clusters/new/nodes/prefill-0", {"rack": "r1"})
    call("PATCH", "clusters/new/instances/p0", {"url": "http://p0:8000"})
    call("POST", "clusters/new/nodes/prefill-0/drain")
    call("POST", "clusters/new/nodes/prefill-1/drain", status=409)
    assert call("GET", "clusters/new/nodes/prefill-0/drain")["drained"]
    call("DELETE", "clusters/new/nodes/prefill-0/drain")
    joining = call("GET", "clusters/new/instances/p1") | {"name": "p2", "nodes": ["prefill-2"]}
    call("POST", "clusters/new/instances", joining | {"new_nodes": [{"name": "prefill-2"}]})
    call("POST", "clusters/new/instances", joining, status=409)
    call("POST", "clusters/new/instances/p2/drain")
    assert call("GET", "clusters/new/instances/p2/drain")["drained"]
    call("DELETE", "clusters/new/instances/p2/drain")
    call("DELETE", "clusters/new/instances/p2", keep_nodes=True)
    call("DELETE", "clusters/new/nodes/prefill-2")
    [applied] = call("POST", "apply", {"clusters": [definition | {"policy": "stock"}]})["clusters"]
    assert applied["changes"]
    call("DELETE", "clusters/new")


def run_simulations(call, server):
    call("POST", "traces", TRACE, name="turns.csv")
    what_if = SMALL_RUN | {"vary": {"policy": ["stock", "adaptive"]}, "seeds": 2}
    planning = {"scenario": "paper-660b", "plan": {"gpus": 32}}
    for request in what_if, planning:
        route = f"simulations/{call('POST', 'simulations', request)['id']}"
        eventually(lambda route=route: call("GET", route)["state"] == "done", within_s=240)
        call("GET", f"{route}/export")
        assert call("GET", f"{route}/request") == request

    new_cluster = {"name": "chosen", "simulated": False}
    call("POST", f"simulations/{server.simulation}/choices/0/cluster", new_cluster)

    long_run = {"scenario": "paper-27b", "set": {"workload.agents": 5000}, "seeds": 4}
    route = f"simulations/{call('POST', 'simulations', long_run)['id']}"
    call("GET", f"{route}/export", status=409)
    call("POST", f"{route}/cancel")
    call("GET", route)
    call("GET", "simulations")
    call("DELETE", route)


def manage_access(call):
    call("POST", "tokens", {"name": "new", "role": "agent", "cluster": "c", "days": 1})
    call("GET", "tokens")
    call("DELETE", "tokens/new")
    call("PUT", "users/new", {"role": "operator"})
    call("DELETE", "users/new")
    call("GET", "users", status=401, headers={"Authorization": "Bearer unknown"})


FUZZING_SETTINGS = """
[parameters]
"path.name" = "c"
"path.node" = "prefill-0"
"path.instance" = "p0"
"path.part" = "prefill-0"
"path.number" = {simulation}
"path.position" = 0

[[operations]]
include-path = "/api/v1/clusters/{{name}}/instances/{{part}}"
parameters = {{"path.name" = "c", "path.part" = "p0"}}

[[operations]]
include-path = "/api/v1/clusters/{{name}}/observations"
parameters = {{"path.name" = "c", "query.since" = {steady_since}}}

[[operations]]  # The other operations need this cluster and this simulation.
include-name = ["DELETE /api/v1/clusters/{{name}}", "DELETE /api/v1/simulations/{{number}}"]
parameters = {{"path.name" = "absent", "path.number" = 0}}

[[operations]]  # Each of these calls starts a process.
include-name = ["POST /api/v1/traces", "POST /api/v1/simulations/{{number}}/choices/{{position}}/cluster"]
generation = {{max-examples = 5}}

[[operations]]  # Covering every key of every body takes minutes, so bodies are only fuzzed.
include-method = ["POST", "PUT"]
phases = {{coverage = {{enabled = false}}}}
"""


def fuzz(server, *selection):
    """Run schemathesis on the selected operations, and return the labels of those that answered 2xx."""
    stack = server.stack
    settings = FUZZING_SETTINGS.format(simulation=server.simulation, steady_since=server.steady_since)
    (stack.folder / "schemathesis.toml").write_text(settings)
    archive = stack.folder / "requests.har"
    command = [
        "schemathesis",
        "run",
        f"{stack.urls[0]}/api/v1/openapi.json",
        f"--header=Authorization: Bearer {server.token}",
        f"--checks={','.join(check.__name__ for check in CHECKS)}",
        f"--max-examples={EXAMPLES_PER_OPERATION}",
        "--phases=coverage,fuzzing",
        "--seed=1",
        f"--request-timeout={COMMAND_TIMEOUT_S}",  # Some routes start a process, which a busy machine delays.
        f"--report-har-path={archive}",
        *selection,
    ]
    result = subprocess.run(command, cwd=stack.folder, env=stack.environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr

    succeeded = set()
    for entry in json.loads(archive.read_text())["log"]["entries"]:
        request = entry["request"]
        if httpx.codes.is_success(entry["response"]["status"]):
            operation = server.schema.find_operation_by_path(request["method"], urlsplit(request["url"]).path)
            succeeded.add(operation.label)
    return succeeded


# The tests that only read come first, since a change to `c` ends its steady stretch.
def test_generated_reads_reach_the_data_and_match_the_document(server):
    reads = {label for label in server.operations() if label.startswith("GET ")}
    assert reads - fuzz(server, "--include-method=GET") == set()


def test_every_operation_answers_2xx_as_documented(server):
    call = CheckedClient(server)
    read_everything(call, server)
    change_the_live_cluster(call)
    forget_a_node_and_its_agent(call, server)
    create_change_and_delete_a_cluster(call)
    run_simulations(call, server)
    manage_access(call)
    assert server.operations() - call.succeeded == set()


def test_generated_writes_match_the_document(server):
    assert fuzz(server, "--exclude-method=GET")


def test_the_documentation_works_offline(server, page):
    page.goto(f"{server.stack.urls[0]}/api/v1/docs")
    expect(page.get_by_text("/api/v1/clusters/{name}/policy/rollback")).to_be_visible()
