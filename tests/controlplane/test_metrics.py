"""/metrics, its list in the manual, and the rules and autoscalers' queries as promtool evaluates them."""

import re
import subprocess

import pytest
import yaml
from django.test import Client
from prometheus_client.parser import text_string_to_metric_families

from controlplane.access.actors import COMMAND_LINE
from controlplane.alerts import delivery, destinations
from controlplane.alerts.notices import CRITICAL_KINDS
from controlplane.clusters import services as clusters
from controlplane.metrics import GAUGE_HELP
from tests import monitoring
from tests.controlplane.test_colocated import COLOCATED
from tests.support import ROOT, program
from twin.specs.definition import ClusterDefinition

MANUAL = (ROOT / "docs/monitoring.md").read_text()


def promtool(*arguments, input=None):
    result = subprocess.run([program("promtool"), *arguments], input=input, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def cluster(db):
    classes = [
        {"name": "people", "slo": {"ttft_s": 2, "tpot_s": 0.04, "statistic": "p99"}},
        {"name": "batch"},
    ]
    definition = {"name": "c", "cluster": COLOCATED, "workload": {"classes": classes}, "slo": {"ttft_s": 7}}
    return clusters.create(COMMAND_LINE, ClusterDefinition.model_validate(definition))


@pytest.fixture
def scrape(operator):
    """Return a function that gives one gauge's values, by those labels' values that are named."""

    def scrape(gauge, *labels):
        text = Client().get("/metrics", headers={"Authorization": f"Bearer {operator.token}"}).text
        families = {family.name: family for family in text_string_to_metric_families(text)}
        samples = families[f"twinpath_{gauge}"].samples
        return {" ".join(sample.labels[label] for label in labels): sample.value for sample in samples}

    return scrape


def test_the_limits_are_always_there_and_the_rates_once_they_are_known(scrape, agent, clock):
    assert scrape("slo_ttft_seconds", "statistic") == {"mean": 7}
    assert scrape("class_slo_ttft_seconds", "class", "statistic") == {"people p99": 2, "batch mean": 7}
    assert scrape("class_slo_tpot_seconds", "class") == {"people": 0.04, "batch": 0.05}
    assert scrape("requests_per_second") == {}

    engine = {"requests_per_s": 3, "prompt_tokens_per_s": 900, "generated_tokens_per_s": 60}
    classes = {"people": {"requests_per_s": 1, "prompt_tokens_per_s": 300, "output_tokens_per_s": 20}}
    instances = [{"name": name, "role": "colocated", "engines": [engine]} for name in ("c0", "c1")]
    agent().report(clock.now, interval_s=5, nodes=[], instances=instances, classes=classes)
    clock.tick()
    assert scrape("requests_per_second", "cluster") == {"c": 6}
    assert scrape("prompt_tokens_per_second", "cluster") == {"c": 1800}
    assert scrape("output_tokens_per_second", "cluster") == {"c": 120}
    assert scrape("class_prompt_tokens_per_second", "class") == {"people": 300}
    assert scrape("class_output_tokens_per_second", "class") == {"people": 20}


def test_a_control_plane_with_no_cluster_shows_that_it_answers(scrape):
    assert scrape("clusters") == {"": 0}


def test_a_failing_destination_shows_until_it_takes_its_alerts(scrape, agent, clock, configure, exporter):
    hook = exporter(None)
    configure(ALERT_WEBHOOK=hook.url)
    agent().report(clock.now)
    for _ in range(4):
        clock.tick(30)
    for hook.text, expected in [(None, 1), ("", 0)]:
        delivery.deliver(*destinations.configured())
        assert scrape("alert_delivery_failing", "destination") == {"webhook": expected}
        assert scrape("alerts_undelivered", "destination") == {"webhook": expected}


def test_the_manual_lists_every_series_and_every_rule():
    assert set(monitoring.documented_series()) == {f"twinpath_{name}" for name in GAUGE_HELP}
    assert set(re.findall(r"^\| `(Twinpath\w+)`", MANUAL, re.MULTILINE)) == {
        rule["alert"] for rule in monitoring.alert_rules()
    }


def test_the_rules_pass_their_tests_and_rank_alerts_as_twinpath_does():
    promtool("check", "rules", monitoring.RULES)
    promtool("test", "rules", monitoring.RULES.with_name("rules.test.yaml"))
    patterns = re.findall(r'kind[=!]~"(.*?)"', monitoring.RULES.read_text())
    assert [set(pattern.split("|")) for pattern in patterns] == [set(CRITICAL_KINDS)] * 2


def test_an_autoscaler_gets_the_advice_once_keeps_drained_pods_and_gets_nothing_for_an_unknown_need(write):
    by_minute = {"advised": "5 4 4 stale", "drained": "0 1 0 stale", "needed": "9 4 stale"}
    series = [
        {"series": f'twinpath_instances_{name}{{cluster="c", side="decode", pod="{pod}"}}', "values": values}
        for name, values in by_minute.items()
        for pod in ("web-0", "web-1")
    ]
    series += [
        {"series": f'twinpath_instances_{name}{{cluster="{cluster}", side="{side}"}}', "values": "40x3"}
        for name in by_minute
        for cluster, side in [("c", "prefill"), ("other", "decode")]
    ]
    checks = [
        # The HPA adds up whatever series it is given.
        {
            "expr": f"sum({query})",
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": "{}", "value": each} for each in answer],
        }
        for query in monitoring.autoscaler_queries("c")
        for minute, answer in enumerate([[5], [5], [], []])
    ]
    tests = {"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": checks}]}
    promtool("test", "rules", write("autoscalers.yaml", yaml.safe_dump(tests)))
