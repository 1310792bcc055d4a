"""Makes an instance of each pod, or of each LeaderWorkerSet group."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agents.kubernetes.container import EngineContainer
from agents.kubernetes.inspection import EngineFacts
from agents.kubernetes.pod import Pod
from agents.labels import MAX_NAME_CHARACTERS, ROLE_BY_LABEL, as_name
from twin import catalog
from twin.errors import InputError, validated
from twin.schema import MAX_DETAIL_CHARACTERS
from twin.specs.pods import PodInstance, PodState
from twin.specs.roles import Role

ANNOTATION = "twinpath.io/"
LLM_D_ROLE = "llm-d.ai/role"
LWS = "leaderworkerset.sigs.k8s.io/"
LWS_WORKERS = f"{LWS}worker-index,{LWS}worker-index!=0"
"""This selector finds the workers of every group, which often lack their leader's labels."""
ENCODER_ROLE = "encode"
"""A pod with this value of llm-d's label only encodes images, and takes no request for text."""
_GPU_LABELS = ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator", "gpu.nvidia.com/class")
_ANNOTATED_FIELDS = ("engine", "tp", "dp", "ep", "connector", "bootstrap-port")
_STATES_WORST_FIRST: tuple[PodState, ...] = ("failed", "terminating", "unready", "ready")
_HASH_CHARACTERS = 8


class PodOptions(NamedTuple):
    """The command line says how pods are to be read."""

    selector: str
    namespaces: Sequence[str] = ()
    """With none, the namespace is the service account's or the kubeconfig's."""
    role_label: str = LLM_D_ROLE
    default_role: Role | None = None
    port: str | None = None


class Group(NamedTuple):
    """A group's pods run one model together. A pod outside any LeaderWorkerSet is a group of one."""

    pods: list[Pod]
    """The leader comes first, and the workers follow in their order."""
    size: int
    container: EngineContainer

    @property
    def leader(self) -> Pod:
        return self.pods[0]

    @property
    def front_ends(self) -> list[Pod]:
        """These pods take requests."""
        return self.pods if self.container.serves_own_ranks else [self.leader]

    def health(self) -> tuple[PodState, str]:
        """Return the state of the group's worst pod, with its symptom. A deleted leader takes all with it."""
        worst = min(self.pods, key=lambda pod: _STATES_WORST_FIRST.index(pod.state))
        if worst.state == "ready" and len(self.pods) < self.size:
            return "unready", f"has only {len(self.pods)} of the {self.size} pods of its group"
        if worst is self.leader or worst.state == "ready":
            return worst.state, worst.symptom
        return worst.state, f"depends on the pod {worst.metadata.name}, which {worst.symptom}"


def groups_of(selected: Iterable[Pod], workers: Iterable[Pod]) -> list[Group]:
    """Return a group for each selected pod that is not a worker. `workers` may have those of any group."""
    workers_by_group = defaultdict[tuple[str, ...], list[Pod]](list)
    for worker in sorted(workers, key=_worker_index):
        workers_by_group[_group_key(worker)].append(worker)
    groups = []
    for pod in selected:
        if _worker_index(pod) == 0:
            own_workers = workers_by_group[_group_key(pod)] if f"{LWS}name" in pod.metadata.labels else []
            size = pod.metadata.annotations.get(f"{LWS}size", "")
            groups.append(Group([pod, *own_workers], _whole(size) or 1, EngineContainer.of(pod)))
    return groups


def _worker_index(pod: Pod) -> int:
    return _whole(pod.metadata.labels.get(f"{LWS}worker-index", ""))


def _group_key(pod: Pod) -> tuple[str, ...]:
    labels = pod.metadata.labels
    return pod.metadata.namespace, labels.get(f"{LWS}name", ""), labels.get(f"{LWS}group-index", "")


def _whole(text: str) -> int:
    return int(text) if re.fullmatch(r"[0-9]{1,6}", text) else 0


class InstanceReader:
    """Each method raises an InputError, which says what is wrong, for a pod that cannot be read."""

    def __init__(self, options: PodOptions) -> None:
        self._options = options

    def role(self, group: Group) -> Role | None:
        """Return the role that the label, the options or the command give, or None for an encoder."""
        label = self._options.role_label
        value = group.leader.metadata.labels.get(label, "").lower()
        if value == ENCODER_ROLE:
            return None
        if not value:
            return self._options.default_role or group.container.role or "colocated"
        if value not in ROLE_BY_LABEL:
            raise InputError(
                f"its label {label} is {value}, which is none of prefill, decode, colocated and both"
            )
        return ROLE_BY_LABEL[value]

    def url(self, pod: Pod) -> str | None:
        """Return the engine's address, or None until the pod has an IP address."""
        container = EngineContainer.of(pod)
        given = pod.metadata.annotations.get(f"{ANNOTATION}port") or self._options.port
        port = container.port_named(given) if given else container.port
        if port is None:
            raise InputError(f"its engine's container has no port {given!r:.60}")
        address = pod.status.pod_ip
        if not address:
            return None
        return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"

    def instance(self, group: Group, pod: Pod, role: Role, facts: EngineFacts) -> PodInstance:
        """Return the instance behind one of the group's front ends."""
        container = group.container
        own_pods = [pod] if container.serves_own_ranks else group.pods
        state, symptom = group.health()
        annotated = _annotated_fields(pod)
        dp = _whole(annotated.get("dp", "")) or facts.ranks or container.dp
        tp = _whole(annotated.get("tp", "")) or _tp(container, len(own_pods), dp or 1)
        group_gpus = (tp or 1) * (dp or 1) * len(group.front_ends)
        has_connector = container.has_connector if facts.has_connector is None else facts.has_connector
        fields = {
            "name": self._name(pod),
            "pod": f"{pod.metadata.namespace}/{pod.metadata.name}",
            "uid": pod.metadata.uid,
            "role": role,
            "state": state,
            "detail": symptom[:MAX_DETAIL_CHARACTERS],
            "nodes": _node_names(own_pods),
            "url": self.url(pod),
            "engine": facts.engine or container.engine or "vllm",
            "tp": tp,
            "dp": dp,
            "ep": container.ep(group_gpus) if tp else None,
            "connector": "dualpath" if has_connector else None,
            "bootstrap_port": container.bootstrap_port if role == "prefill" else None,
            "may_use_a_store": container.may_use_a_store,
            "kv_cache_tokens": facts.kv_cache_tokens,
            "hardware": _hardware(pod),
        }
        return validated(
            PodInstance, fields | annotated, f"in its arguments or its annotations {ANNOTATION}*"
        )

    def _name(self, pod: Pod) -> str:
        name = pod.metadata.name
        if len(self._options.namespaces) > 1:
            name += f".{pod.metadata.namespace}"
        if len(name) <= MAX_NAME_CHARACTERS:
            return name
        digest = hashlib.sha256(name.encode()).hexdigest()[:_HASH_CHARACTERS]
        return f"{name[: MAX_NAME_CHARACTERS - _HASH_CHARACTERS - 1]}-{digest}"


def _annotated_fields(pod: Pod) -> dict[str, str]:
    fields = {}
    for key, value in pod.metadata.annotations.items():
        name = key.removeprefix(ANNOTATION)
        if name == key or name == "port":
            continue
        if name not in _ANNOTATED_FIELDS:
            raise InputError(f"its annotation {key} is none of port, {', '.join(_ANNOTATED_FIELDS)}")
        fields[name.replace("-", "_")] = value.strip().lower()
    return fields


def _tp(container: EngineContainer, pod_count: int, dp: int) -> int | None:
    """Return the GPUs of one rank, as the command gives them, or else as the pods ask for them."""
    if tp := container.tp(dp):
        return tp
    return max(1, container.gpus * pod_count // dp) if container.gpus else None


def _node_names(pods: Sequence[Pod]) -> list[str]:
    """Return the pods' nodes in their order. A pod that runs with no node's name stands for its own node."""
    names = [pod.spec.node_name or (pod.metadata.name if pod.status.pod_ip else "") for pod in pods]
    return [as_name(name) for name in dict.fromkeys(names) if name]


def _hardware(pod: Pod) -> str | None:
    """Return the catalog's node whose GPU the pod's node selector names, as in NVIDIA-H100-80GB-HBM3."""
    products = " ".join(pod.spec.node_selector.get(label, "") for label in _GPU_LABELS)
    words = re.findall(r"[a-z0-9]+", products.lower())
    return next((name for name, node in catalog.entries("nodes").items() if node["gpu"] in words), None)
