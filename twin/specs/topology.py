"""A topology lists every node, NIC and instance of a cluster by name."""

from dataclasses import asdict
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from twin.errors import explained_pattern
from twin.schema import Count, Name, Positive, Spec
from twin.specs.cluster import ClusterSpec
from twin.specs.hardware import Hardware, gbps
from twin.specs.roles import Role

NicRole = Literal["storage", "compute", "other"]
NIC_NAME_PATTERN = r"[A-Za-z0-9_.:/@+-]{1,80}"
Port = Annotated[int, Field(ge=1, le=65535)]
_HOST_PATTERN = explained_pattern(
    r"^[A-Za-z0-9_.:-]{1,253}$", "Give a host name or an address, with no spaces"
)
_NIC_PATTERN = explained_pattern(f"^{NIC_NAME_PATTERN}$", "Give the NIC's name on its host, with no spaces")
_URL_PATTERN = explained_pattern(r"^https?://[!-~]+$", "Give an http:// or https:// address, with no spaces")
_POD_PATTERN = explained_pattern(r"^[a-z0-9-]{1,63}/[a-z0-9.-]{1,253}$", "Write it as NAMESPACE/NAME")
HostName = Annotated[str, Field(pattern=_HOST_PATTERN)]
NicName = Annotated[str, Field(pattern=_NIC_PATTERN)]
PodName = Annotated[str, Field(pattern=_POD_PATTERN)]
Url = Annotated[str, Field(pattern=_URL_PATTERN, max_length=500)]
Engine = Literal["vllm", "sglang"]
PLACEHOLDER_DOMAIN = ".invalid:"
"""A cluster that is made from a result has its engines' addresses in this reserved domain."""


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
    nodes: tuple[Name, ...] = Field(
        description="The instance runs on these nodes, in the order of its ranks."
    )
    tp: Count
    dp: Count
    ep: Count
    url: Url | None = None
    engine: Engine | None = Field(None, description="The gateway needs this and `url`.")
    bootstrap_port: Port | None = Field(
        None,
        description="A prefill instance has this bootstrap port. SGLang's is 8998 by default. "
        "On vLLM, give it for MooncakeConnector.",
    )
    connector: Literal["dualpath"] | None = Field(
        None, description="A vLLM instance runs this KV connector. Give it to all instances, or to none."
    )
    experimental_p2p_port: Port | None = Field(
        None,
        description="The instance's p2p tier listens here. If all have one, decode may read for prefill.",
    )
    experimental_p2p_hosts: tuple[HostName, ...] | None = Field(
        None, description="Each rank's p2p tier listens on its host here, or by default on the host in `url`."
    )
    emulated: Literal[True] | None = Field(
        None, description="The instance is `twinpath-agent emulate`, with no GPU."
    )
    pod: PodName | None = Field(None, description="The instance was read from this Kubernetes pod.")

    @property
    def has_real_url(self) -> bool:
        return self.url is not None and PLACEHOLDER_DOMAIN not in self.url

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


def server_root(url: str) -> str:
    """Return an instance's URL, or its path, without the endings that the gateway ignores."""
    return url.rstrip("/").removesuffix("/v1")


class Topology(Spec):
    """Each instance names its own nodes, so the lists may be in any order."""

    nodes: tuple[NodeSpec, ...]
    instances: tuple[InstanceSpec, ...]


def lay_out(cluster: ClusterSpec) -> Topology:
    """Name the nodes and instances that a cluster's pools imply: `prefill-0` and `p0`, and so on."""
    nodes: list[NodeSpec] = []
    instances: list[InstanceSpec] = []
    for role, pool in cluster.pools.items():
        layout = cluster.layout(role)
        names = [f"{role}-{number}" for number in range(pool.nodes)]
        nics = nominal_nics(pool.hardware, has_store=cluster.store is not None)
        nodes += [NodeSpec(name=name, role=role, nics=nics) for name in names]
        for number, first_gpu in enumerate(range(0, pool.gpus, layout.gpus)):
            first_node = first_gpu // pool.hardware.gpus
            last_node = (first_gpu + layout.gpus - 1) // pool.hardware.gpus
            spanned = names[first_node : last_node + 1]
            instances.append(
                InstanceSpec(name=f"{role[0]}{number}", role=role, nodes=spanned, **asdict(layout))
            )
    return Topology(nodes=nodes, instances=instances)


def nominal_nics(hardware: Hardware, has_store: bool) -> tuple[NicSpec, ...]:
    storage = _numbered_nics("storage", hardware.storage_nics, hardware.storage_nic_gbps) if has_store else []
    compute = _numbered_nics("compute", hardware.gpus, hardware.compute_nic_gbps)
    return (*storage, *compute)


def _numbered_nics(role: NicRole, count: int, speed_gbps: float) -> list[NicSpec]:
    return [
        NicSpec(name=f"{role}{number}", role=role, speed_bytes_per_s=gbps(speed_gbps))
        for number in range(count)
    ]
