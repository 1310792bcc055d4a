"""A cluster's definition, losses and alerts follow the pods that its agents report."""

import pytest

from controlplane.access.actors import COMMAND_LINE
from controlplane.clusters import rows
from controlplane.clusters import services as clusters
from controlplane.telemetry import services as telemetry
from dashboard.cluster.node_map import locate_nodes, node_map
from twin.specs.definition import ClusterDefinition

MODEL = {"preset": "qwen3-32b"}


def pod(name, state="ready", node=None, **more):
    role = {"p": "prefill", "d": "decode", "c": "colocated"}[name[0]]
    detail = {"ready": "", "unready": "is not ready (CrashLoopBackOff)"}.get(state, f"is {state}")
    fields = {"name": name, "pod": f"ns/{name}", "uid": name, "role": role, "state": state, "detail": detail}
    return fields | {"nodes": [node or f"node-{name}"], "url": f"http://{name}:8000", "tp": 2, "dp": 1} | more


@pytest.fixture
def cluster(db):
    return clusters.create(COMMAND_LINE, ClusterDefinition(name="c"))


class Fleet:
    """One agent reports the pods every five seconds, and each of `hosts` has an agent of its own."""

    def __init__(self, agent, clock, operator):
        self.options = {"model": MODEL}
        self.hosts = []
        self.api = operator
        self._agent = agent
        self._agents = {"engines": agent("engines")}
        self._clock = clock

    def has(self, *pods, for_s=2):
        for second in range(for_s):
            report = {"scope": "s", "instances": pods, "declared": self.options}
            self._agents["engines"].report(self._clock.now, nodes=[], pods=None if second % 5 else report)
            for host in self.hosts:
                if host not in self._agents:
                    self._agents[host] = self._agent(host)
                self._agents[host].report(self._clock.now, nodes=[{"name": host}])
            self._clock.tick()

    def definition(self):
        return self.api.get("clusters/c")

    def instances(self):
        return [instance["name"] for instance in self.definition()["instances"]]

    def pods(self):
        return self.api.get("clusters/c/pods")

    def alerts(self, state=None):
        alerts = self.api.get("alerts?cluster=c")["items"]
        return [(each["kind"], each["subject"]) for each in alerts if state in (None, each["state"])]

    def apply(self, cluster, **more):
        manifest = {"version": 1, "clusters": [{"name": "c", "cluster": cluster, **more}]}
        response = self.api("POST", "apply", manifest)
        assert response.status_code == 200, response.content
        return response.json()["clusters"][0]["outcome"]


@pytest.fixture
def fleet(agent, clock, operator, configure):
    configure(ALERT_AFTER_S="8")
    return Fleet(agent, clock, operator)


def test_ready_pods_and_a_model_make_a_cluster_with_a_plan(fleet):
    fleet.has(pod("p0"), pod("d0", "unready"))
    assert (fleet.instances(), fleet.pods()["problem"]) == ([], "no decode pod is ready")
    fleet.has(pod("p0", node="shared"), pod("d0", node="shared", kv_cache_tokens=5000), pod("d1"))

    definition = fleet.definition()
    assert fleet.instances() == ["p0", "d0", "d1"]
    assert [(node["name"], node["role"]) for node in definition["nodes"]] == [
        ("shared", "prefill"),
        ("node-d1", "decode"),
    ]
    decode = definition["cluster"]["decode"]
    assert (decode["nodes"], decode["tp"], decode["kv_cache_tokens"]) == (2, 2, 5000)
    assert fleet.api.get("clusters/c/plan")["beta_tokens"] > 0
    assert fleet.pods()["notes"] == [
        "The hardware is assumed to be hgx-h200. Give --hardware, or correct it in the description."
    ]
    entry = fleet.api.get("audit?action=pods.change")["items"][0]
    assert (entry["actor"], entry["after"]["instances"]) == ("kubernetes", ["p0", "d0", "d1"])


def test_a_rolling_update_raises_no_alert_though_its_nodes_go_too(fleet):
    fleet.hosts = ["node-p0", "node-d0", "node-d1", "spare"]
    fleet.has(pod("p0"), pod("d0"))
    fleet.has(pod("p0"), pod("d0"), pod("d1", "unready"), for_s=12)
    assert fleet.instances() == ["p0", "d0"]
    fleet.has(pod("p0"), pod("d0", "terminating"), pod("d1"))
    assert fleet.instances() == ["p0", "d1"]
    fleet.hosts = ["node-p0", "node-d1"]
    fleet.has(pod("p0"), pod("d1"), for_s=25)
    assert fleet.alerts() == []
    assert [node["name"] for node in fleet.api.get("clusters/c/status")["nodes"]] == ["node-p0", "node-d1"]


def test_a_pod_that_is_made_again_under_its_name_is_not_lost_while_it_starts(fleet):
    fleet.has(pod("c0"))
    fleet.has(pod("c0", "unready", uid="second"), for_s=12)
    assert fleet.alerts() == []


def test_a_lost_pod_is_missed_until_another_has_taken_its_place(fleet):
    others = [pod("p0", connector="dualpath"), pod("d1", connector="dualpath")]
    fleet.has(*others, pod("d0", connector="dualpath"))
    revision = fleet.api("GET", "clusters/c").headers["ETag"]
    fleet.has(*others, pod("d0", "unready", dp=None), for_s=6)
    assert fleet.alerts("firing") == [("instance_lost", "d0")]
    assert "CrashLoopBackOff" in fleet.api.get("clusters/c/status")["diagnosis"]["evidence"][0]
    assert fleet.api("GET", "clusters/c").headers["ETag"] == revision

    fleet.has(*others, pod("d2", "unready"), for_s=12)
    assert (fleet.instances(), fleet.alerts("firing")) == (["p0", "d1"], [("instance_lost", "d0")])
    fleet.has(*others, pod("d2", connector="dualpath"), for_s=8)
    assert fleet.alerts("firing") == []


def test_a_lost_pod_that_nothing_replaces_is_given_up(fleet, clock):
    fleet.has(pod("c0"), pod("c1"))
    fleet.has(pod("c0"), pod("c1", "failed"), for_s=6)
    assert fleet.alerts("firing") == [("instance_lost", "c1")]
    clock.now += 300
    fleet.has(pod("c0"), pod("c1", "failed"), for_s=8)
    assert fleet.alerts("firing") == []


def test_a_lost_node_is_named_with_its_pod(fleet):
    fleet.hosts = ["node-c0", "node-c1"]
    fleet.has(pod("c0"), pod("c1"), for_s=20)
    fleet.hosts = ["node-c0"]
    fleet.has(pod("c0"), pod("c1", "unready"), for_s=12)
    assert ("node_lost", "node-c1") in fleet.alerts("firing")


def test_a_manifest_may_name_only_the_model_and_applying_it_again_keeps_the_pods(fleet):
    fleet.options = {}
    fleet.has(pod("c0"))
    assert "model is not declared" in fleet.pods()["problem"]
    described = {"model": "qwen3-32b", "kv_dtype": "fp8"}
    assert fleet.apply(described) == "changed"
    assert fleet.api.get("export")["clusters"][0]["cluster"] == {"model": MODEL, "kv_dtype": "fp8"}
    fleet.has(pod("c0"))
    assert (fleet.instances(), fleet.definition()["cluster"]["kv_dtype"]) == (["c0"], "fp8")
    assert fleet.api.get("clusters/c/policy")["preset"] == "stock"

    assert fleet.apply(described) == "unchanged"
    assert fleet.api("POST", "apply", fleet.api.get("export")).json()["clusters"][0]["outcome"] == "unchanged"
    assert fleet.apply(described, slo={"ttft_s": 9}) == "changed"
    assert fleet.instances() == ["c0"]
    assert "instances" not in fleet.api.get("export")["clusters"][0]


def test_a_manifest_keeps_the_pods_while_a_whole_pool_is_down(fleet):
    fleet.has(pod("p0"), pod("d0"))
    fleet.has(pod("p0"))
    assert fleet.apply({"model": "qwen3-32b"}) == "unchanged"
    assert fleet.instances() == ["p0", "d0"]


def test_described_pools_give_what_the_pods_do_not_show_and_outlast_their_pods(fleet):
    pool = {"nodes": 4, "hardware": {"preset": "hgx-h100", "buffer_gb": 33}, "tp": 4}
    described = {"model": "qwen3-32b", "prefill": pool, "decode": pool, "colocated": pool | {"tp": 8}}
    fleet.apply(described)
    fleet.has(pod("c0", tp=None), pod("p0", tp=None))
    assert fleet.instances() == ["c0"]
    assert fleet.pods()["notes"] == ["No request goes to p0, because no decode pod is ready."]
    fleet.has(pod("c0", tp=None), pod("p0", tp=None), pod("d0", tp=None))
    definition = fleet.definition()
    assert [each["tp"] for each in definition["instances"]] == [4, 4, 8]
    assert definition["cluster"]["decode"]["hardware"]["buffer_gb"] == 33
    assert fleet.apply(described) == "unchanged"


def test_options_change_what_options_chose_but_not_what_a_person_described(fleet):
    def model_and_hardware():
        cluster = fleet.definition()["cluster"]
        return cluster["model"]["preset"], cluster["colocated"]["hardware"]["preset"]

    fleet.has(pod("c0"))
    fleet.options = {"model": {"preset": "qwen2.5-32b"}, "hardware": "hgx-h100"}
    fleet.has(pod("c0"))
    assert (model_and_hardware(), fleet.pods()["notes"]) == (("qwen2.5-32b", "hgx-h100"), [])
    given = fleet.options
    fleet.options = {}
    fleet.has(pod("c0"))
    assert (model_and_hardware(), fleet.pods()["notes"]) == (("qwen2.5-32b", "hgx-h100"), [])
    fleet.options = given
    fleet.apply({"model": "qwen3-32b", "colocated": {"nodes": 1, "hardware": "hgx-b200"}})
    fleet.has(pod("c0"))
    assert model_and_hardware() == ("qwen3-32b", "hgx-b200")
    assert [note.split()[0] for note in fleet.pods()["notes"]] == ["--model", "--hardware"]


def test_pods_that_cannot_hold_the_model_are_explained(fleet):
    fleet.options = {"model": {"preset": "deepseek-r1"}}
    fleet.has(pod("c0"))
    assert "does not fit" in fleet.pods()["problem"]
    assert "--hardware" in fleet.pods()["problem"]


def test_instances_that_a_person_listed_are_never_replaced(fleet):
    instance = {
        "name": "mine",
        "role": "colocated",
        "nodes": ["n"],
        "tp": 8,
        "dp": 1,
        "ep": 1,
        "url": "http://a",
    }
    pools = {"model": "qwen3-32b", "colocated": {"nodes": 1, "hardware": "hgx-h200", "tp": 8}}
    fleet.apply(pools, nodes=[{"name": "n", "role": "colocated", "nics": []}], instances=[instance])
    fleet.has(pod("c0"))
    assert fleet.instances() == ["mine"]
    assert "remove its nodes and instances" in fleet.pods()["problem"]


def test_a_pods_instance_can_be_drained_but_not_edited(fleet):
    fleet.has(pod("c0"), pod("c1"))
    new = {"name": "x", "role": "colocated", "nodes": [], "tp": 2, "dp": 1, "ep": 1}
    edits = [("DELETE", "instances/c0"), ("PATCH", "instances/c0", {"tp": 1}), ("POST", "instances", new)]
    for method, route, *body in edits:
        response = fleet.api(method, f"clusters/c/{route}", *body)
        assert (response.status_code, "come from its pods" in response.json()["detail"]) == (409, True)
    assert fleet.api("POST", "clusters/c/instances/c0/drain").status_code == 200
    fleet.has(pod("c0"), pod("c2"))
    assert fleet.api.get("clusters/c/plan")["drained_instances"] == ["c0"]


def test_one_agent_speaks_for_the_pods_until_it_stops_though_another_gives_the_model(fleet, agent, clock):
    fleet.options = {}
    fleet.has(pod("c0"), pod("c1"))
    gateway = agent("gateway", kind="gateway")
    behind = {"scope": "s", "instances": [pod("c0")], "declared": {"model": MODEL}}
    gateway.report(clock.now, nodes=[], pods=behind)
    clock.tick()
    assert fleet.instances() == ["c0", "c1"]
    clock.now += 15
    gateway.report(clock.now, nodes=[], pods=behind)
    clock.tick()
    assert fleet.instances() == ["c0"]


def test_a_nodes_page_has_the_pods_that_another_agent_scrapes(fleet, agent, clock):
    fleet.hosts = ["node-c0"]
    fleet.has(pod("c0"), pod("c1"))
    scraped = [{"name": name, "engines": [{"running": 3}]} for name in ("c0", "c1")]
    agent("scraper").report(clock.now, nodes=[], instances=scraped)
    clock.tick()
    for node, has_agent in ("node-c0", True), ("node-c1", False):
        detail = telemetry.node_detail(COMMAND_LINE, "c", node)
        assert [each.name for each in detail.instances] == [node.removeprefix("node-")]
        assert (detail.sample is not None) == has_agent


def test_the_names_of_agents_that_are_long_gone_are_given_back(agent, cluster, clock):
    agent("old-gateway", kind="gateway")
    clock.now += 31 * 24 * 3600
    agent("new-gateway", kind="gateway")
    telemetry.expire(clock.now)
    assert [source.name for source in cluster.sources.all()] == ["new-gateway"]


def test_a_pool_counts_neither_a_terminating_pod_nor_one_that_is_starting(fleet, agent, clock):
    scraper = agent("scraper")
    states = {"c0": "ready", "c1": "ready", "c2": "starting"}
    scraped = [{"name": name, "state": state, "engines": [{}]} for name, state in states.items()]
    fleet.has(pod("c0"), pod("c1"))
    for _ in range(4):
        scraper.report(clock.now, nodes=[], instances=scraped)
        fleet.has(pod("c0"), pod("c1", "terminating"), pod("c2", "unready"))
    advice = fleet.api.get("clusters/c/scaling")["colocated"]
    assert (advice["instances"], advice["drained"]) == (1, 0)


def test_a_lost_gateway_is_missed_until_a_new_one_has_started(fleet, agent, clock):
    def run(*gateways):
        for _ in range(10):
            for gateway in gateways:
                gateway.report(clock.now, nodes=[], dead_instances={})
            fleet.has(pod("c0"))

    lost, other, new = (agent(name, kind="gateway") for name in ("lost", "other", "new"))
    run(lost, other)
    run(other)
    assert fleet.alerts("firing") == [("stale_agent", "lost")]
    run(other, new)
    assert fleet.alerts("firing") == []


@pytest.mark.parametrize(("dead_for_s", "alerts"), [(1, []), (4, [("instance_lost", "c1")])])
def test_deleting_a_pod_whose_engine_had_died_does_not_end_its_loss(fleet, agent, clock, dead_for_s, alerts):
    gateway = agent("gateway", kind="gateway")
    fleet.has(pod("c0"), pod("c1"))
    for _ in range(dead_for_s):
        gateway.report(clock.now, nodes=[], dead_instances={"c1": "has stopped answering"})
        fleet.has(pod("c0"), pod("c1"), for_s=1)
    for _ in range(6):
        gateway.report(clock.now, nodes=[], dead_instances={})
        fleet.has(pod("c0"), pod("c2", "unready"))
    assert fleet.alerts("firing") == alerts


def test_a_pool_that_is_scaled_to_zero_has_no_instance(fleet):
    fleet.has(pod("c0"), pod("c1"))
    fleet.has(for_s=7)
    assert fleet.api.get("clusters/c/scaling")["colocated"]["instances"] == 0


def test_pods_whose_commands_show_no_store_are_given_none(fleet):
    fleet.has(pod("p0", may_use_a_store=False), pod("d0", may_use_a_store=False))
    assert fleet.definition()["cluster"]["storage"] == "none"


def test_a_pool_that_comes_back_has_the_hardware_that_a_person_has_since_described(fleet):
    fleet.has(pod("c0"))
    fleet.has(pod("p0"), pod("d0"))
    pool = {"nodes": 1, "hardware": "hgx-b200"}
    fleet.apply({"model": "qwen3-32b", "prefill": pool, "decode": pool})
    fleet.has(pod("p0"), pod("d0"))
    fleet.has(pod("c0"))
    assert fleet.definition()["cluster"]["colocated"]["hardware"]["preset"] == "hgx-b200"


def test_why_a_pod_is_left_out_is_listed_with_the_pods(fleet, agent, clock):
    report = {"scope": "s", "instances": [], "problems": ["the pod a is left out: it is odd"]}
    agent("other").report(clock.now, nodes=[], pods=report)
    clock.tick()
    assert fleet.pods()["notes"] == ["The pod a is left out: it is odd."]


def test_nodes_that_report_under_other_names_than_in_kubernetes_are_still_missed(fleet):
    fleet.hosts = ["a.example", "b.example"]
    fleet.has(pod("c0"), for_s=20)
    fleet.hosts = ["a.example"]
    fleet.has(pod("c0"), for_s=12)
    assert ("node_lost", "b.example") in fleet.alerts("firing")


def test_pods_that_nobody_watches_any_more_give_way_to_a_manifest(fleet, clock):
    fleet.has(pod("c7"))
    clock.tick(25 * 3600)
    fleet.apply({"model": "qwen3-32b", "colocated": {"nodes": 1, "hardware": "hgx-h200", "tp": 8}})
    clock.tick()
    assert (fleet.instances(), fleet.pods()["at"]) == (["c0"], None)


def test_a_node_with_no_agent_shows_the_kv_cache_of_its_pods(fleet, agent, clock, cluster):
    fleet.has(pod("c0"))
    agent("scraper").report(clock.now, nodes=[], instances=[{"name": "c0", "engines": [{"kv_usage": 0.4}]}])
    clock.tick()
    tiles = str(node_map(locate_nodes(rows.definition(cluster), []), telemetry.status_of(cluster)))
    assert ("colocated, 40" in tiles, "unhealthy" in tiles) == (True, False)
