"""Puts a fleet's scrape targets together as the nodes and instances of a sample."""

import logging
from collections import defaultdict
from itertools import combinations
from typing import NamedTuple

from agents.collectors import dcgm, dialects, node_exporter
from agents.collectors.connector import add_reads
from agents.collectors.histograms import histogram_names, merge_histograms
from agents.collectors.series import Scrape
from agents.node.discovery import EngineTarget, as_name
from agents.node.instances import InstanceRegistry
from agents.prometheus.client import PrometheusClient, TargetKey
from agents.prometheus.target import STALE_AFTER_S, RoleSelector, ScrapeTarget, SourceConfig, overlap_error
from twin.specs.roles import Role
from twin.specs.sample import ROUTER, CollectorHealth, InstanceSample, NodeSample, ReadActivity, Sample

log = logging.getLogger(__name__)
BOOT_ID = "prometheus"
"""The boot id is fixed and a step's time is its sequence number, so a backfill never stores a step twice."""
_NAMES = dialects.NAMES | dcgm.NAMES | node_exporter.NAMES
ScrapesByTarget = dict[TargetKey, list[Scrape]]


class _LocatedInstance(NamedTuple):
    sample: InstanceSample
    node_name: str | None
    """The node is None once the instance has left."""


class FleetReader:
    def __init__(self, prometheus: PrometheusClient, config: SourceConfig, name: str, step_s: int) -> None:
        self._prometheus = prometheus
        self._config = config
        self._step_s = step_s
        self._targets: dict[tuple[Role | None, TargetKey], ScrapeTarget] = {}
        self._registry = InstanceRegistry(name)
        self._has_seen_a_router = False

    def sample(self, at: int) -> Sample:
        """Return the sample of the step that ends at `at`, by Prometheus's clock."""
        self._read_targets(at)
        watched = self._watched_nodes()
        self._expire_targets(at)
        nodes = self._nodes()
        instances = self._instances(at)
        reads = _add_connector_reads(nodes, instances)
        return Sample(
            boot_id=BOOT_ID,
            sequence=at,
            taken_at=at,
            interval_s=self._step_s,
            nodes=list(nodes.values()),
            instances=[instance.sample for instance in instances],
            departed_nodes=sorted(watched - self._watched_nodes()),
            collectors=self._router_health(),
            reads=reads,
            ttft=merge_histograms([target.ttft for target in self._targets.values() if target.ttft]),
        )

    def _router_health(self) -> dict[str, CollectorHealth]:
        """Say whether any replica of the router answers. Some have no histogram until their first request."""
        if not self._has_seen_a_router:
            return {}
        if any(target.answers for target in self._targets.values() if target.role is None):
            return {ROUTER: CollectorHealth(state="ok")}
        return {ROUTER: CollectorHealth(state="failed", detail="Prometheus has no fresh scrape of it")}

    def _watched_nodes(self) -> set[str]:
        """Return the nodes that Prometheus has a target on, whether or not that target answers."""
        return {target.node_name for target in self._targets.values() if target.node_name}

    def _read_targets(self, at: int) -> None:
        # The first step looks further back, to find the two scrapes that a rate needs.
        window_s = self._step_s if self._targets else max(self._step_s, STALE_AFTER_S)
        selected = {
            RoleSelector(role, matchers): self._prometheus.scrapes(_NAMES, matchers, at, window_s)
            for role, matchers in self._config.selectors
        }
        _require_disjoint(selected)
        for selector, scrapes_by_target in selected.items():
            self._read_selected(selector.role, scrapes_by_target)
        if self._config.router_histogram:
            names = histogram_names(self._config.router_histogram)
            routers = self._prometheus.scrapes(names, self._config.router_selector, at, window_s)
            self._read_selected(None, routers)
            if routers:
                self._has_seen_a_router = True

    def _read_selected(self, role: Role | None, scrapes_by_target: ScrapesByTarget) -> None:
        for key, scrapes in scrapes_by_target.items():
            if (role, key) not in self._targets:
                self._targets[role, key] = ScrapeTarget(role, self._config, self._step_s)
            try:
                self._targets[role, key].read(scrapes)
            except (ValueError, KeyError) as error:
                log.warning("skipping %s: %s", key.instance, error)

    def _expire_targets(self, at: int) -> None:
        """Drop the targets that have left, and clear the figures of those that do not answer."""
        is_up = self._prometheus.up([key for _, key in self._targets], at)
        for (role, key), target in list(self._targets.items()):
            is_stale = at > target.scraped_at + STALE_AFTER_S
            has_up_series = key in is_up
            # Federated series may never come with `up`. Such a target has left only once it is stale.
            if not has_up_series and (is_stale or target.had_up_series):
                del self._targets[role, key]
            elif is_stale or is_up.get(key) is False:
                target.clear_figures()
            target.had_up_series = has_up_series

    def _nodes(self) -> dict[str, NodeSample]:
        """Return the nodes by name. A node's NICs and its GPUs may come from two targets."""
        nodes: dict[str, NodeSample] = {}
        for role, key in sorted(self._targets, key=str):
            target = self._targets[role, key]
            if not (target.nics or target.gpus):
                continue
            name = target.node_name
            if name in nodes and not _can_join(nodes[name], target):
                name = as_name(key.instance)
            node = nodes.setdefault(name, NodeSample(name=name, role=role))
            node.nics = node.nics or target.nics
            node.gpus = node.gpus or target.gpus
        return nodes

    def _instances(self, at: int) -> list[_LocatedInstance]:
        # One target may serve the engines of two pools, as a Ray node does.
        by_address = {
            f"{role} {key.job} {key.instance}": target
            for (role, key), target in self._targets.items()
            if target.is_engine
        }
        listed = [
            EngineTarget(address, each.role, each.instance_name) for address, each in by_address.items()
        ]
        instances = []
        for instance in self._registry.update(listed, at):
            target = by_address.get(instance.address)
            if target is None:
                instances.append(_LocatedInstance(instance.sample(at), None))
                continue
            detail = "" if target.engines else "not scraped"
            sample = instance.sample(at, target.engines, target.engine_reader.restarts, detail)
            instances.append(_LocatedInstance(sample, target.node_name))
        return instances


def _require_disjoint(selected: dict[RoleSelector, ScrapesByTarget]) -> None:
    """Refuse selectors that give one series to two pools, which would count it twice or in the wrong pool."""
    for one, other in combinations(selected, 2):
        if one.role == other.role:
            continue
        for key in sorted(selected[one].keys() & selected[other].keys()):
            if _share_a_series(selected[one][key][-1], selected[other][key][-1]):
                raise overlap_error(one, other, f"the target {key.instance} of the job {key.job}")


def _share_a_series(one: Scrape, other: Scrape) -> bool:
    return any(series.keys() & other.values.get(name, {}).keys() for name, series in one.values.items())


def _can_join(node: NodeSample, target: ScrapeTarget) -> bool:
    """Say whether the target is another exporter on this node, and not another node with the same name."""
    both_have_nics = node.nics and target.nics
    both_have_gpus = node.gpus and target.gpus
    return node.role == target.role and not both_have_nics and not both_have_gpus


def _add_connector_reads(
    nodes: dict[str, NodeSample], instances: list[_LocatedInstance]
) -> dict[str, ReadActivity]:
    """Return each node's reads by its engines' connectors. A node with no exporter is added to `nodes`."""
    by_node = defaultdict[str, list[InstanceSample]](list)
    for instance in instances:
        if instance.node_name:
            by_node[instance.node_name].append(instance.sample)
    reads = {}
    for name, hosted in by_node.items():
        if not any(engine.connector for instance in hosted for engine in instance.engines):
            continue
        node = nodes.setdefault(name, NodeSample(name=name, role=hosted[0].role))
        activity = add_reads(node, [instance for instance in hosted if instance.role == node.role])
        if activity:
            reads[name] = activity
    return reads
