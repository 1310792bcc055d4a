"""Gives each emulated instance its address. An engine dials no other address, whatever a request names."""

from pathlib import Path
from typing import Literal, NamedTuple

import yaml

from agents.requirements import require_store
from twin.errors import InputError, validated
from twin.schema import brief
from twin.specs.cluster import ClusterSpec
from twin.specs.definition import ClusterDefinition
from twin.specs.scenario import Scenario
from twin.specs.topology import InstanceSpec, lay_out
from twin.units import MAX_PORT

HOST = "127.0.0.1"
FIRST_SIDE_PORT = 20_000
"""A side port is a bootstrap or p2p port. Here it only names an engine, and nothing listens on it."""
EngineName = Literal["vllm", "sglang"]
_MANIFEST_KEYS = ("name", "cluster", "slo", "nodes", "instances")


class PeerRank(NamedTuple):
    instance: InstanceSpec
    rank: int


def fleet_of(
    scenario: Scenario, name: str, engine: EngineName, first_port: int, decode_reads: bool
) -> ClusterDefinition:
    """Return the scenario's cluster, with an emulated instance on each port from `first_port` on."""
    if decode_reads:
        _require_second_path(scenario.cluster, engine)
    topology = lay_out(scenario.cluster)
    if first_port + len(topology.instances) - 1 > MAX_PORT:
        raise InputError(f"--port {first_port} leaves no room for {len(topology.instances)} instances")
    instances = []
    side_port = FIRST_SIDE_PORT
    for port, instance in enumerate(topology.instances, first_port):
        fields = dict(instance) | {"url": f"http://{HOST}:{port}", "engine": engine, "emulated": True}
        if decode_reads:
            fields["experimental_p2p_port"] = side_port
        if decode_reads and len(instance.nodes) > 1:
            fields["experimental_p2p_hosts"] = [HOST] * instance.dp
        if engine == "sglang" and instance.role == "prefill":
            fields["bootstrap_port"] = side_port
        instances.append(fields)
        side_port += instance.dp
    definition = {
        "name": name,
        "cluster": scenario.cluster,
        "slo": scenario.slo,
        "nodes": topology.nodes,
        "instances": instances,
    }
    return validated(ClusterDefinition, definition)


def _require_second_path(cluster: ClusterSpec, engine: EngineName) -> None:
    if engine != "vllm":
        raise InputError("--decode-reads is for vLLM; SGLang has no path from decode to prefill")
    if not cluster.decode:
        raise InputError("--decode-reads needs a decode pool, and this cluster has only a colocated pool")
    require_store(cluster, "--decode-reads")


def write_manifest(fleet: ClusterDefinition, path: Path) -> None:
    entry = {key: value for key, value in brief(fleet).items() if key in _MANIFEST_KEYS}
    text = yaml.safe_dump({"version": 1, "clusters": [entry]}, sort_keys=False, default_flow_style=None)
    try:
        path.write_text(text)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def port_of(instance: InstanceSpec) -> int:
    _, _, port = str(instance.url).rpartition(":")
    return int(port)


def find_by_side_port(fleet: ClusterDefinition, host: object, port: object) -> PeerRank | None:
    """Return the engine that a request names by its host and side port, or None if it is not in the fleet."""
    if host != HOST or not isinstance(port, int):
        return None
    for instance in fleet.instances:
        first_port = instance.bootstrap_port or instance.experimental_p2p_port
        if first_port and first_port <= port < first_port + instance.dp:
            return PeerRank(instance, port - first_port)
    return None
