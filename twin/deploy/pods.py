"""On Kubernetes a pool is one pod template, or two if its instances span nodes: a leader's and a worker's."""

from dataclasses import dataclass

from twin.deploy.processes import Process, processes_of
from twin.specs.cluster import ClusterSpec
from twin.specs.roles import Role

STORE_MOUNT_PATH = "/mnt/store"
"""The chart mounts the store here."""


@dataclass(frozen=True)
class PodProcess(Process):
    """The process stands for every pod of its template, so Kubernetes fills in what differs between them.

    The chart sets `POD_IP`, and LeaderWorkerSet's controller sets the other variables.
    """

    knows_first_rank = False
    store_folder = STORE_MOUNT_PATH

    @property
    def address(self) -> str:
        return "$(POD_IP)"

    @property
    def head_address(self) -> str:
        return "$(LWS_LEADER_ADDRESS)" if len(self.instance.nodes) > 1 else self.address

    @property
    def node_rank_argument(self) -> int | str:
        return 0 if self.is_head else "$(LWS_WORKER_INDEX)"


def pod_processes(cluster: ClusterSpec, role: Role) -> list[PodProcess]:
    """Return the process of the pool's leaders and then, if its instances span nodes, that of its workers."""
    in_pool = [process for process in processes_of(cluster) if process.instance.role == role]
    first_instance = [process for process in in_pool if process.instance == in_pool[0].instance]
    return [PodProcess(**vars(process)) for process in first_instance[:2]]


def why_no_pods(cluster: ClusterSpec) -> str | None:
    """Return why the cluster cannot be made of pods, as a sentence for the user, or None if it can."""
    for role, pool in cluster.pools.items():
        instance_gpus = cluster.layout(role).gpus
        node_gpus = pool.hardware.gpus
        if instance_gpus % node_gpus and node_gpus % instance_gpus:
            return (
                f"A pool's pods are all alike, but {role} instances of {instance_gpus} GPUs have unequal "
                f"parts on nodes of {node_gpus}. Choose a layout that divides a node, or fills whole nodes."
            )
    return None
