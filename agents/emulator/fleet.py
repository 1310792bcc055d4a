"""Where each emulated instance listens. Engines dial only what is listed here, whatever a request names."""

from typing import Literal

from twin.errors import InputError, validated
from twin.specs.definition import ClusterDefinition
from twin.specs.scenario import Scenario
from twin.specs.topology import InstanceSpec, lay_out

HOST = "127.0.0.1"
SIDE_PORTS = 20_000
"""Bootstrap and p2p ports count from here. They only name an engine, and nothing listens on them."""
Engine = Literal["vllm", "sglang"]


def fleet_of(
    scenario: Scenario, name: str, engine: Engine, first_port: int, decode_reads: bool
) -> ClusterDefinition:
    topology, instances, side_port = lay_out(scenario.cluster), [], SIDE_PORTS
    if decode_reads and engine != "vllm":
        raise InputError("--decode-reads is for vLLM; SGLang has no path from decode to prefill")
    for number, each in enumerate(topology.instances):
        ports: dict[str, object] = {"experimental_p2p_port": side_port} if decode_reads else {}
        if decode_reads and len(each.nodes) > 1:
            ports["experimental_p2p_hosts"] = [HOST] * each.dp
        ports |= {"bootstrap_port": side_port} if (engine, each.role) == ("sglang", "prefill") else {}
        url = f"http://{HOST}:{first_port + number}"
        instances.append(dict(each) | {"url": url, "engine": engine, "emulated": True} | ports)
        side_port += each.dp
    if first_port + len(instances) > 65536:
        raise InputError(f"--port {first_port} leaves no room for {len(instances)} instances")
    parts = {
        "cluster": scenario.cluster,
        "slo": scenario.slo,
        "nodes": topology.nodes,
        "instances": instances,
    }
    return validated(ClusterDefinition, {"name": name} | parts)


def port_of(instance: InstanceSpec) -> int:
    return int(str(instance.url).rpartition(":")[2])


def at_side_port(fleet: ClusterDefinition, host: object, port: object) -> tuple[InstanceSpec, int] | None:
    """The instance and the rank."""
    for each in fleet.instances if host == HOST and isinstance(port, int) else ():
        base = each.bootstrap_port or each.experimental_p2p_port
        if base and isinstance(port, int) and 0 <= port - base < each.dp:
            return each, port - base
    return None
