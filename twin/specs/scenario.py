"""Everything that one simulation needs."""

from pydantic import Field

from twin.specs.base import Preset
from twin.specs.cluster import Cluster
from twin.specs.policy import Policy
from twin.specs.workload import Slo, Workload


class Scenario(Preset):
    kind = "scenarios"
    cluster: Cluster
    workload: Workload
    policy: Policy = Field(default_factory=Policy)
    slo: Slo = Field(default_factory=Slo)
    seed: int = Field(0, ge=0)
