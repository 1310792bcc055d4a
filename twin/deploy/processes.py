"""An instance is started by one command on each of its nodes. This module says what each command gets."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from twin.deploy.needs import STORE_FOLDER
from twin.specs.cluster import ClusterSpec, PoolSpec
from twin.specs.topology import InstanceSpec, lay_out

HTTP_PORT = 8000
BOOTSTRAP_PORT = 8998


def address_of(node: str) -> str:
    """Return the placeholder for a node's address. No name under `.invalid` ever resolves."""
    return f"address-of-{node}.invalid"


@dataclass(frozen=True)
class Process:
    """A process is the part of an instance that runs on one node."""

    instance: InstanceSpec
    pool: PoolSpec
    node_rank: int
    """The process runs on the instance's node with this index. The first node serves the API."""
    gpus: range
    """The process has these GPUs of its node."""
    first_rank: int
    """Its first GPU belongs to the data-parallel rank with this number."""
    port_offset: int
    """This many engines come before the instance on its first node, and each port is moved up by that."""
    knows_first_rank: ClassVar[bool] = True
    """The command may name `first_rank`, because no other process has the same command."""
    store_folder: ClassVar[str] = STORE_FOLDER

    @property
    def name(self) -> str:
        if len(self.instance.nodes) == 1:
            return self.instance.name
        return f"{self.instance.name}.{self.node_rank}"

    @property
    def node(self) -> str:
        return self.instance.nodes[self.node_rank]

    @property
    def address(self) -> str:
        return address_of(self.node)

    @property
    def head_address(self) -> str:
        return address_of(self.instance.nodes[0])

    @property
    def node_rank_argument(self) -> int | str:
        return self.node_rank

    @property
    def is_head(self) -> bool:
        return self.node_rank == 0

    @property
    def http_port(self) -> int:
        return HTTP_PORT + self.port_offset

    @property
    def bootstrap_port(self) -> int:
        """An SGLang prefill instance meets decode instances on this port."""
        return BOOTSTRAP_PORT + self.port_offset

    @property
    def url(self) -> str:
        return f"http://{self.head_address}:{self.http_port}"


def processes_of(cluster: ClusterSpec) -> list[Process]:
    """Return every process, with the nodes and instances named as the simulator names them."""
    instances = lay_out(cluster).instances
    processes: list[Process] = []
    for role, pool in cluster.pools.items():
        in_pool = [instance for instance in instances if instance.role == role]
        for number, instance in enumerate(in_pool):
            processes += _instance_processes(instance, pool, number)
    return processes


def _instance_processes(instance: InstanceSpec, pool: PoolSpec, number: int) -> Iterator[Process]:
    node_gpus = pool.hardware.gpus
    instance_gpus = instance.tp * instance.dp
    first_gpu = number * instance_gpus % node_gpus
    port_offset = first_gpu // instance.tp
    placed_gpus = 0
    for node_rank in range(len(instance.nodes)):
        gpus = range(first_gpu, min(node_gpus, first_gpu + instance_gpus - placed_gpus))
        yield Process(instance, pool, node_rank, gpus, placed_gpus // instance.tp, port_offset)
        placed_gpus += len(gpus)
        first_gpu = 0


def engines_on_a_node(pool: PoolSpec) -> float:
    """Return how many engines share a node's DRAM. It is a fraction where an engine spans nodes."""
    return pool.hardware.gpus / pool.tp


def has_tp_across_hosts(pool: PoolSpec) -> bool:
    return pool.tp > pool.hardware.gpus
