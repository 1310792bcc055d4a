"""A real Prometheus scrapes a control plane and a gateway, and answers every query that Twinpath ships."""

import json
import re
import subprocess
from contextlib import suppress

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.pools import wait_until_healthy
from benchmarks.ports import free_port, free_ports
from benchmarks.stack import Stack, eventually, http_get
from tests import monitoring
from tests.alertmanager import Alertmanager
from tests.gateway.talk import client_of, converse
from tests.support import program

POOL = {"nodes": 1, "hardware": "hgx-h200"}
SIMULATED = {
    "name": "simulated",
    "simulated": True,
    "cluster": {"model": "ds-27b", "prefill": POOL, "decode": POOL},
    "workload": {
        "classes": [{"name": "people", "preset": "agent-64k", "agents": 48, "slo": {"ttft_s": 0.0001}}]
    },
}
"""No request meets this SLO, so an alert fires."""


class Monitored:
    """Prometheus scrapes the web process twice over, as it would two replicas."""

    def __init__(self, stack, alertmanager):
        self.alertmanager = alertmanager
        stack.environment |= {"TWINPATH_ALERT_AFTER_S": "1", "TWINPATH_ALERTMANAGER_URL": alertmanager.url}
        stack.start_twinpath_up()
        self.web_url = stack.urls[0]
        self.api = stack.client(stack.token("admin"))
        self.api.post("clusters", json=SIMULATED).raise_for_status()
        gateway_port = free_port()
        self.gateway_url = f"http://127.0.0.1:{gateway_port}"
        self.prometheus_url = self._start_prometheus(stack)
        self._start_gateway(stack, gateway_port)

    def _start_prometheus(self, stack):
        token = self.api.headers["Authorization"].removeprefix("Bearer ")
        web = [self.web_url.removeprefix("http://")]
        replicas = [{"targets": web, "labels": {"instance": name}} for name in ("web-0", "web-1")]
        gateways = [{"targets": [self.gateway_url.removeprefix("http://")]}]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(monitoring.RULES)],
            "scrape_configs": [
                {"job_name": "web", "authorization": {"credentials": token}, "static_configs": replicas},
                {"job_name": "gateway", "static_configs": gateways},
            ],
        }
        (stack.folder / "prometheus.yml").write_text(json.dumps(config))
        address = f"127.0.0.1:{free_port()}"
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        stack.start("prometheus", program("prometheus"), *options, f"--web.listen-address={address}")
        return f"http://{address}"

    def _start_gateway(self, stack, port):
        engines_port = free_ports(2)
        emulate = ["twinpath-agent", "emulate", "paper-27b", "--port", engines_port, "--manifest", "m.yaml"]
        stack.start("engines", *emulate)
        token = stack.token("agent")
        wait_until_healthy(f"http://127.0.0.1:{engines_port + 1}")
        [cluster] = yaml.safe_load((stack.folder / "m.yaml").read_text())["clusters"]
        self.api.post("clusters", json=cluster).raise_for_status()
        joining = ["--server", self.web_url, "--cluster", "emulated", "--port", port]
        stack.start("gateway", "twinpath-agent", "gateway", *joining, TWINPATH_TOKEN=token)
        wait_until_healthy(self.gateway_url)

    def ask(self, route, parameters):
        answer = http_get(f"{self.prometheus_url}/api/v1/{route}", params=parameters)
        assert answer.is_success, answer.text
        return answer.json()["data"]

    def values(self, query):
        """Return the numbers in a query's answer. NaN is what a quantile of nothing gives."""
        values = [series["value"][1] for series in self.ask("query", {"query": query})["result"]]
        return [float(value) for value in values if value != "NaN"]


@pytest.fixture(scope="module")
def monitored():
    with Stack() as stack, Alertmanager(stack.folder) as alertmanager:
        monitored = Monitored(stack, alertmanager)
        eventually(lambda: len(monitored.values("up == 1")) == 3)
        yield monitored


def as_grafana_sends(query):
    cluster = "emulated" if "twinpath_gateway_" in query else "simulated"
    return query.replace("$cluster", cluster).replace("$__rate_interval", "1m")


def test_every_query_of_the_dashboard_has_data_and_counts_two_web_processes_once(monitored):
    client = client_of(monitored.gateway_url)
    unanswered = set(map(as_grafana_sends, monitoring.dashboard_queries()))

    def ask_the_rest():
        converse(client, "word " * 2000)
        unanswered.difference_update([query for query in unanswered if monitored.values(query)])
        return not unanswered

    with suppress(AssertionError):  # The next assertion names the queries.
        eventually(ask_the_rest)
    assert unanswered == set()

    (firing,) = [query for query in monitoring.dashboard_queries() if "alerts_firing" in query]
    from_one = 'sum(twinpath_alerts_firing{cluster="simulated", instance="web-0"})'
    eventually(lambda: monitored.values(f"({as_grafana_sends(firing)}) - {from_one}") == [0])

    _, variable = monitoring.dashboard()["templating"]["list"]
    selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
    assert monitored.ask(f"label/{label}/values", {"match[]": selector}) == ["emulated", "simulated"]


def test_the_autoscalers_queries_give_the_advice_and_nothing_where_the_need_is_unknown(monitored):
    def advised():
        return monitored.api.get("clusters/simulated/scaling").json()["decode"]["advised"]

    for query in monitoring.autoscaler_queries("simulated"):
        eventually(lambda query=query: (values := monitored.values(query)) and values == [advised()])

    # No agent reports this cluster's engines.
    eventually(lambda: monitored.values('twinpath_instances_advised{cluster="emulated"}'))
    assert [monitored.values(query) for query in monitoring.autoscaler_queries("emulated")] == [[], []]


def test_an_alert_reaches_alertmanager_with_its_link_and_the_rules_do_not_repeat_it(monitored):
    (alert,) = eventually(lambda: monitored.alertmanager.firing(cluster="simulated", kind="class_ttft"))
    assert alert["labels"]["basis"] == "simulated"
    assert alert["generatorURL"].startswith(f"{monitored.web_url}/clusters/simulated?since=")

    eventually(lambda: monitored.values('twinpath_alerts_firing{kind="class_ttft"}'))
    for rule in monitoring.alert_rules():
        eventually(lambda rule=rule: not monitored.values(rule["expr"]))
        for name in re.findall(r"twinpath_\w+", rule["expr"]):
            eventually(lambda name=name: monitored.values(name))


def test_the_series_pass_promtool_and_have_the_labels_that_the_manual_gives(monitored):
    eventually(lambda: monitored.values("twinpath_alerts_firing and on () twinpath_class_ttft_seconds"))
    text = monitored.api.get(f"{monitored.web_url}/metrics").text
    check = subprocess.run(
        [program("promtool"), "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert check.returncode == 0, check.stderr

    documented = monitoring.documented_series()
    families = list(text_string_to_metric_families(text))
    for family in families:
        for sample in family.samples:
            assert set(sample.labels) - {"cluster", "basis"} == documented[family.name]
    # The twin makes its first prediction only after a minute of steady traffic.
    assert set(documented) - {family.name for family in families} <= {"twinpath_twin_drift_ratio"}
