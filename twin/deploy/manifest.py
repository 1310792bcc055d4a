"""A scenario's cluster as a manifest that `twinpath apply` takes."""

import re

from twin.deploy import connector
from twin.deploy.obstacles import best_engine, starts_on
from twin.deploy.processes import Process, processes_of
from twin.specs.manifest import Manifest, ManifestEntry
from twin.specs.scenario import Scenario
from twin.specs.topology import Engine, InstanceSpec, lay_out
from twin.specs.workload import Workload

MAX_NAME_CHARS = 63
DEFAULT_NAME = "cluster"


def cluster_name(text: str) -> str:
    """Return the nearest name that a cluster may have. Such a name is also safe in a command or a comment."""
    name = re.sub(r"[^A-Za-z0-9._-]+", "-", text).lstrip("._-")
    return name[:MAX_NAME_CHARS].rstrip("-") or DEFAULT_NAME


def manifest_of(scenario: Scenario, name: str, engine: Engine | None = None) -> Manifest:
    """Return the manifest of the real cluster, by default on its best engine, with placeholders for hosts.

    If the engine does not start the layout, the instances name no engine and no address.
    """
    engine = engine or best_engine(scenario)
    heads = [process for process in processes_of(scenario.cluster) if process.is_head]
    instances = [head.instance for head in heads]
    if starts_on(scenario, engine):
        has_connector = connector.is_used(scenario, engine)
        instances = [_served_instance(head, engine, has_connector) for head in heads]
    classes = [each.without_source() for each in scenario.workload.classes]
    entry = ManifestEntry(
        name=cluster_name(name),
        cluster=scenario.cluster,
        workload=Workload(classes=classes) if classes else None,
        slo=scenario.slo,
        policy=scenario.policy.model_copy(update={"free_io": False}),  # A live cluster refuses free I/O.
        nodes=lay_out(scenario.cluster).nodes,
        instances=instances,
    )
    return Manifest(clusters=[entry])


def _served_instance(head: Process, engine: Engine, has_connector: bool) -> InstanceSpec:
    keys: dict[str, object] = {"url": head.url, "engine": engine}
    if has_connector:
        keys["connector"] = "dualpath"
    if engine == "sglang" and head.instance.role == "prefill":
        keys["bootstrap_port"] = head.bootstrap_port
    return head.instance.model_copy(update=keys)
