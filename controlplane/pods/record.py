"""The record says what a cluster's definition cannot: which of its parts were chosen for it, and why."""

from typing import Self

from controlplane.clusters.models import Cluster
from controlplane.replies import Json
from twin.schema import Message
from twin.specs.roles import Role


class PodRecord(Message):
    reviewed: str = ""
    """The pods and the definition had this digest when they were last reviewed."""
    problem: str | None = None
    notes: list[str] = []
    model: Json | None = None
    """An agent's option gave the cluster this model. While the cluster keeps it, the option may change it."""
    hardware: str | None = None
    """The pools got this hardware because nobody had described theirs. It may be changed in the same way."""
    hardware_is_assumed: bool = False
    pools: dict[Role, Json] = {}
    """Every pool that the cluster has had is kept, so that it is as described when its pods come back."""

    @classmethod
    def of(cls, cluster: Cluster) -> Self:
        return cls.model_validate(cluster.pod_record or {})
