"""A scenario as values for the Helm chart in deploy/helm/twinpath."""

import math
from collections.abc import Callable
from typing import Any

from twin.deploy import connector, needs
from twin.deploy.documents import block_yaml, manifest_yaml
from twin.deploy.manifest import manifest_of
from twin.deploy.pods import PodProcess, pod_processes
from twin.deploy.processes import Process
from twin.deploy.shell import GPUS_VARIABLE, Command, Variable, Word, comment
from twin.specs.manifest import Manifest
from twin.specs.roles import ROLES, Role
from twin.specs.scenario import Scenario
from twin.specs.topology import Engine

CommandOf = Callable[[Process], Command]

CHART = "deploy/helm/twinpath"
CHECKPOINT_FOLDER = "/path/to/the/checkpoint"
STORE_CLAIM = "twinpath-store"
PROCESS_GB_PER_GPU = 16
"""A pod asks for this much DRAM for each GPU's worker process, besides KV. It is not measured."""
_PROGRAM_WORDS: dict[Engine, int] = {"vllm": 2, "sglang": 3}
"""The chart supplies this many of a command's words: `vllm serve`, or `python3 -m sglang.launch_server`."""


def values_yaml(
    scenario: Scenario, name: str, engine: Engine, command_of: CommandOf, remarks: list[str]
) -> str:
    """Return values that install the engines, the agents, the gateway and a control plane."""
    cluster = scenario.cluster
    # A role with no pool is null, which takes away any pool of that role in an earlier file of values.
    pools = {
        role: _pool(scenario, role, engine, command_of) if role in cluster.pools else None for role in ROLES
    }
    values = {
        "cluster": name,
        "images": {"engine": {"repository": f"twinpath-{engine}"}},
        "nodeAgents": {"enabled": True},
        "engineAgent": {"enabled": True},
        "gateway": {"enabled": True},
        "engines": {
            "enabled": True,
            "engine": engine,
            "checkpoint": CHECKPOINT_FOLDER,
            "storeClaimName": STORE_CLAIM if cluster.store else "",
            "pools": pools,
        },
        "controlPlane": {"manifest": manifest_yaml(_manifest_for_pods(scenario, name))},
    }
    return "\n".join([*comment(remarks), "", block_yaml(values)])


def _manifest_for_pods(scenario: Scenario, name: str) -> Manifest:
    """The pods are the topology, so this manifest lists no node and no instance."""
    [entry] = manifest_of(scenario, name).clusters
    return Manifest(clusters=[entry.model_copy(update={"nodes": (), "instances": ()})])


def _pool(scenario: Scenario, role: Role, engine: Engine, command_of: CommandOf) -> dict[str, Any]:
    leader, *workers = pod_processes(scenario.cluster, role)
    command = command_of(leader)
    pool = {
        "replicas": scenario.cluster.instance_count(role),
        "hosts": len(leader.instance.nodes),
        "gpus": len(leader.gpus),
        "resources": {"requests": {"memory": f"{_memory_gb(scenario, leader, engine)}G"}},
        # Kubernetes gives each pod its own GPUs.
        "env": {key: str(value) for key, value in command.environment.items() if key != GPUS_VARIABLE},
        "args": _arguments(command, engine),
    }
    if workers:
        pool["workerArgs"] = _arguments(command_of(workers[0]), engine)
    return pool


def _memory_gb(scenario: Scenario, process: PodProcess, engine: Engine) -> int:
    gpus = len(process.gpus)
    if connector.is_used(scenario, engine):
        kv_gb = connector.engine_buffer_gb(process.pool) * gpus / process.instance.tp
    else:
        kv_gb = needs.staging_gb(scenario, process.instance.role) * gpus / process.pool.hardware.gpus
    return math.ceil(kv_gb + PROCESS_GB_PER_GPU * gpus)


def _arguments(command: Command, engine: Engine) -> list[str]:
    words = [word for part in [command.program, *command.options] for word in part]
    return [_as_argument(word) for word in words[_PROGRAM_WORDS[engine] :]]


def _as_argument(word: Word) -> str:
    return f"$({word.name})" if isinstance(word, Variable) else str(word)
