"""Real engines as a Twinpath cluster: its definition, and the processes around the engines."""

from collections.abc import Mapping, Sequence
from typing import Any

import twin
from benchmarks.real.engine import KV_BYTES, MODELS, VllmEngine
from benchmarks.stack import Stack, eventually
from twin.cost.instance import USABLE_HBM
from twin.models.attention.base import BF16_BYTES
from twin.schema import brief
from twin.specs.definition import ClusterDefinition
from twin.specs.hardware import gbps
from twin.specs.roles import Role

BLOCK_TOKENS = 128
USABLE_BUFFER = 7 / 8
"""The rest of a small buffer is for blocks in transit."""
ONE_CPU_CORE = {"tflops": {"bf16": 0.1}, "hbm_gb_per_s": 30, "nvlink_gb_per_s": 10}
"""The twin takes these for a GPU's peaks, which no calibration can exceed. A Zen 5 core reaches them."""
GATEWAY_MAX_WAIT_S = 300


def node_of(engine: VllmEngine) -> str:
    return f"{engine.name}-node"


def definition_of(
    name: str,
    model: str,
    pools: Mapping[Role, Sequence[VllmEngine]],
    storage_gbps: float = 10,
    compute_gbps: float = 10,
    buffer_gb: float = 0.1,
    connector: bool = True,
    dp: int = 1,
) -> ClusterDefinition:
    """Declare each engine as an instance on a node of its own."""
    served = twin.load_model(MODELS / model)
    hbm_gib = (BF16_BYTES * served.parameters + KV_BYTES) / USABLE_HBM / 2**30
    rates = {"storage": storage_gbps, "compute": compute_gbps}
    nics = [{"name": role, "role": role, "speed_bytes_per_s": gbps(rate)} for role, rate in rates.items()]
    hardware = {
        "gpu": ONE_CPU_CORE | {"hbm_gib": hbm_gib},
        "gpus": dp,
        "storage_nic_gbps": storage_gbps,
        "compute_nic_gbps": compute_gbps,
        "dram_gb_per_s": 10,
        "buffer_gb": buffer_gb,
    }
    cluster = {
        "model": brief(served),
        "precision": "bf16",
        "kv_dtype": "fp32",
        "storage": {"block_tokens": BLOCK_TOKENS},
    }
    nodes = []
    instances = []
    for role, engines in pools.items():
        cluster[role] = {"nodes": len(engines), "hardware": hardware, "dp": dp}
        for engine in engines:
            nodes.append({"name": node_of(engine), "role": role, "nics": nics})
            instances.append(
                {
                    "name": engine.name,
                    "role": role,
                    "nodes": [node_of(engine)],
                    "tp": 1,
                    "dp": dp,
                    "ep": 1,
                    "url": engine.url,
                    "engine": "vllm",
                    "connector": "dualpath" if connector else None,
                }
            )
    return ClusterDefinition.model_validate(
        {"name": name, "cluster": cluster, "nodes": nodes, "instances": instances}
    )


class SteeredCluster:
    """A cluster on a running control plane, with a gateway that follows its plans."""

    def __init__(
        self, stack: Stack, definition: ClusterDefinition, gateway_port: int, *gateway_options: object
    ) -> None:
        self.name = definition.name
        self.api = stack.client(stack.token("operator"))
        self.agent_environment = {"TWINPATH_TOKEN": stack.token("agent")}
        self.url = f"http://127.0.0.1:{gateway_port}"
        self.declare(definition)
        options: list[object] = ["--server", stack.urls[0], "--cluster", self.name]
        options += ["--port", gateway_port, "--max-wait-s", GATEWAY_MAX_WAIT_S, *gateway_options]
        self.gateway = stack.start(
            f"{self.name}-gateway", "twinpath-agent", "gateway", *options, user=None, **self.agent_environment
        )

    def declare(self, definition: ClusterDefinition) -> None:
        self.api.post("apply", json={"version": 1, "clusters": [brief(definition)]}).raise_for_status()

    def agent_command(self, server: str, engine: VllmEngine, role: Role) -> list[object]:
        """Return the command of the node agent that watches the engine."""
        command: list[object] = ["twinpath-agent", "run", "--server", server]
        command += ["--cluster", self.name, "--name", node_of(engine), "--role", role]
        return [*command, "--engine", f"{role}/{engine.name}={engine.url}"]

    def get(self, route: str, **parameters: float) -> Any:
        return self.api.get(f"clusters/{self.name}/{route}", params=parameters).json()

    def set_policy(self, preset: str) -> None:
        """Return once the gateway follows the policy."""
        response = self.api.put(f"clusters/{self.name}/policy", json={"preset": preset}).raise_for_status()
        revision = int(response.headers["ETag"].strip('"'))

        def is_followed() -> bool:
            plan = self.get("plan")
            if plan.get("policy_revision") != revision:
                return False
            return bool(plan["followers"].get("gateway") == plan["number"])

        eventually(is_followed)
