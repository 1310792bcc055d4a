"""A scenario and a manifest as YAML that loads to the same again."""

import json
import math
from collections.abc import Mapping
from typing import Any

import yaml

from twin.schema import brief
from twin.specs.cluster import ClusterSpec
from twin.specs.manifest import Manifest, ManifestEntry
from twin.specs.scenario import Scenario
from twin.specs.workload import Workload

LINE_CHARS = 200


def scenario_yaml(scenario: Scenario, trace_paths: Mapping[str, str]) -> str:
    """Return the scenario's file. It names each trace by its path in `trace_paths`, if that has one."""
    document = {
        "cluster": _cluster_data(scenario.cluster),
        "workload": _workload_data(scenario.workload, trace_paths),
        "policy": brief(scenario.policy),
        "slo": brief(scenario.slo),
        "seed": scenario.seed,
    }
    if scenario.faults:
        document["faults"] = [fault.model_dump(exclude_defaults=True) for fault in scenario.faults]
    return _yaml_text(document)


def manifest_yaml(manifest: Manifest) -> str:
    clusters = [_entry_data(entry) for entry in manifest.clusters]
    return _yaml_text({"version": manifest.version, "clusters": clusters})


def block_yaml(document: dict[str, Any]) -> str:
    """Return YAML with each item on a line of its own, and with a text of several lines as a block."""
    return yaml.dump(document, Dumper=_BlockDumper, sort_keys=False, width=math.inf)


class _BlockDumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def _entry_data(entry: ManifestEntry) -> dict[str, Any]:
    data = {
        "name": entry.name,
        "cluster": _cluster_data(entry.cluster) if entry.cluster else None,
        "workload": _workload_data(entry.workload, trace_paths={}) if entry.workload else None,
        "policy": brief(entry.policy),
        "slo": brief(entry.slo),
        "instances": [instance.model_dump(exclude_none=True) for instance in entry.instances],
        "nodes": [node.model_dump(exclude_none=True) for node in entry.nodes],
    }
    return _without_nulls(data)


def _cluster_data(cluster: ClusterSpec) -> dict[str, Any]:
    data = _without_nulls(brief(cluster))
    return data | {role: _without_nulls(data[role]) for role in cluster.pools}


def _workload_data(workload: Workload, trace_paths: Mapping[str, str]) -> dict[str, Any]:
    data = workload.model_dump(exclude_defaults=True)
    for part in data.get("classes", [data]):
        if "trace" in part:
            part["trace"] = trace_paths.get(part["trace"], part["trace"])
    return data


def _without_nulls(data: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if value is not None}


def _yaml_text(document: dict[str, Any]) -> str:
    plain = json.loads(json.dumps(document))  # YAML would tag tuples, and write shared parts as aliases.
    return yaml.safe_dump(
        plain, sort_keys=False, default_flow_style=None, allow_unicode=True, width=LINE_CHARS
    )
