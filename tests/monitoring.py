"""The queries in the files that Twinpath ships for Prometheus, Grafana and the autoscalers."""

import json
import re

import yaml

from tests.support import ROOT

RULES = ROOT / "deploy/prometheus/rules.yaml"
AUTOSCALERS = ROOT / "deploy/keda"


def alert_rules():
    return [rule for group in yaml.safe_load(RULES.read_text())["groups"] for rule in group["rules"]]


def dashboard():
    return json.loads((ROOT / "deploy/grafana/twinpath.json").read_text())


def dashboard_queries():
    return [target["expr"] for panel in dashboard()["panels"] for target in panel.get("targets", [])]


def autoscaler_queries(cluster):
    """Return KEDA's query, and the one that prometheus-adapter makes for the HPA, for a decode pool."""
    scaled_object = yaml.safe_load((AUTOSCALERS / "scaled-object.yaml").read_text())
    (trigger,) = scaled_object["spec"]["triggers"]

    (metric,) = yaml.safe_load((AUTOSCALERS / "hpa.yaml").read_text())["spec"]["metrics"]
    wanted = metric["external"]["metric"]
    rules = yaml.safe_load((AUTOSCALERS / "prometheus-adapter-values.yaml").read_text())["rules"]["external"]
    (rule,) = [rule for rule in rules if rule["name"]["as"] == wanted["name"]]
    matchers = ",".join(f'{name}="{value}"' for name, value in wanted["selector"]["matchLabels"].items())

    queries = [trigger["metadata"]["query"], rule["metricsQuery"].replace("<<.LabelMatchers>>", matchers)]
    return [query.replace('"prod"', f'"{cluster}"') for query in queries]


def documented_series():
    """Return each series in the manual's tables, with the labels that its row names."""
    text = (ROOT / "docs/monitoring.md").read_text()
    rows = re.findall(r"^\| (`twinpath_.*?) \|(.*?)\|", text, re.MULTILINE)
    return {
        name: set(re.findall(r"`(\w+)`", labels))
        for names, labels in rows
        for name in re.findall(r"`(\w+)`", names)
    }
