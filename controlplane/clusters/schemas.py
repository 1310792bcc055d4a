"""The routes for clusters return these models.

A definition is sent as it was stored, with presets unexpanded, so a client can edit it and put it back.
"""

from operator import not_
from typing import Annotated, Literal

from pydantic import Field

from controlplane.replies import DescribedAs, Json, Reply
from twin.specs.cluster import ClusterSpec
from twin.specs.scaling import Scaling
from twin.specs.topology import InstanceSpec, NodeSpec
from twin.specs.workload import Slo, Workload

Basis = Literal["measured", "emulated", "simulated"]
"""A cluster's basis says where its figures come from."""
PartKind = Literal["nodes", "instances"]
NodeJson = Annotated[Json, DescribedAs(NodeSpec)]
InstanceJson = Annotated[Json, DescribedAs(InstanceSpec)]


class ClusterSummary(Reply):
    """A summary is a cluster's definition without its nodes and instances."""

    name: str
    simulated: bool
    cluster: Annotated[Json, DescribedAs(ClusterSpec)] | None
    workload: Annotated[Json, DescribedAs(Workload)] | None
    slo: Annotated[Json, DescribedAs(Slo)]
    scaling: Annotated[Json, DescribedAs(Scaling)] = Field(default_factory=dict, exclude_if=not_)
    """The key is absent while every scaling setting has its default."""


class ClusterDetail(ClusterSummary):
    """The detail is a cluster's whole definition."""

    nodes: list[NodeJson]
    instances: list[InstanceJson]
