"""A cluster spelled out: every node, NIC and instance by name."""

from dataclasses import asdict
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from twin.schema import Count, Name, Positive, Spec
from twin.specs.cluster import ClusterSpec
from twin.specs.hardware import Hardware, gbps
from twin.specs.roles import ROLES, Role

NicRole = Literal["storage", "compute", "other"]
NIC_NAME_PATTERN = r"[A-Za-z0-9_.:/@+-]{1,80}"
Port = Annotated[int, Field(ge=1, le=65535)]
HostName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,253}$")]
NicName = Annotated[str, Field(pattern=f"^{NIC_NAME_PATTERN}$")]


class NicSpec(Spec):
    name: NicName
    role: NicRole
    speed_bytes_per_s: Positive


class NodeSpec(Spec):
    name: Name
    role: Role
    nics: tuple[NicSpec, ...] = Field(max_length=128)
    rack: Name | None = None

    @property
    def storage_bytes_per_s(self) -> float:
        return sum(nic.speed_bytes_per_s for nic in self.nics if nic.role == "storage")


class InstanceSpec(Spec):
    name: Name
    role: Role
    nodes: tuple[Name, ...] = Field(description="Those that it runs on, in the order of its ranks")
    tp: Count
    dp: Count
    ep: Count
    url: str | None = Field(None, pattern=r"^https?://[!-~]+$", max_length=500)
    engine: Literal["vllm", "sglang"] | None = Field(None, description="With `url`, for the gateway")
    bootstrap_port: Port | None = Field(None, description="Of an SGLang prefill instance; by default 8998")
    connector: Literal["dualpath"] | None = Field(
        None, description="The KV connector that a vLLM instance runs; give it to all instances, or to none"
    )
    experimental_p2p_port: Port | None = Field(
        None,
        description="Of a vLLM instance's p2p tier. With it on all, decode may read for prefill",
    )
    experimental_p2p_hosts: tuple[HostName, ...] | None = Field(
        None, description="Where each data-parallel rank's p2p tier listens; by default at the host in `url`"
    )
    emulated: Literal[True] | None = Field(None, description="It is `twinpath-agent emulate`, with no GPU")

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.connector and self.engine != "vllm":
            raise ValueError(f"the connector is for vLLM only, so instance {self.name} needs engine: vllm")
        if self.connector and self.experimental_p2p_port:
            raise ValueError(
                f"instance {self.name} has both connector and experimental_p2p_port; remove the port"
            )
        hosts = self.experimental_p2p_hosts
        if hosts is not None and not self.experimental_p2p_port:
            raise ValueError(f"instance {self.name} has experimental_p2p_hosts but no experimental_p2p_port")
        if hosts is not None and len(hosts) != self.dp:
            raise ValueError(
                f"instance {self.name} has {len(hosts)} experimental_p2p_hosts; "
                f"give one for each of its {self.dp} data-parallel ranks"
            )
        return self


class Topology(Spec):
    """Each instance names its own nodes, so the lists may be in any order."""

    nodes: tuple[NodeSpec, ...]
    instances: tuple[InstanceSpec, ...]


def lay_out(cluster: ClusterSpec) -> Topology:
    nodes, instances = [], []
    for role in ROLES:
        side, layout = cluster.pool(role), cluster.layout(role)
        names = [f"{role}-{number}" for number in range(side.nodes)]
        nics = _nics(side.hardware)
        nodes += [NodeSpec(name=name, role=role, nics=nics) for name in names]
        for number, first in enumerate(range(0, side.gpus, layout.gpus)):
            last = first + layout.gpus - 1
            spanned = names[first // side.hardware.gpus : last // side.hardware.gpus + 1]
            instances.append(
                InstanceSpec(name=f"{role[0]}{number}", role=role, nodes=spanned, **asdict(layout))
            )
    return Topology(nodes=nodes, instances=instances)


def _nics(hardware: Hardware) -> list[NicSpec]:
    kinds: list[tuple[NicRole, int, float]] = [
        ("storage", hardware.storage_nics, hardware.storage_nic_gbps),
        ("compute", hardware.gpus, hardware.compute_nic_gbps),
    ]
    return [
        NicSpec(name=f"{role}{number}", role=role, speed_bytes_per_s=gbps(rate))
        for role, count, rate in kinds
        for number in range(count)
    ]
