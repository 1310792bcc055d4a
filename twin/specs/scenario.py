"""A scenario is everything that one simulation needs."""

from typing import Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from twin.schema import Preset
from twin.specs.cluster import ClusterSpec
from twin.specs.fault import MAX_FAULTS, Fault
from twin.specs.policy import Policy, default_policy
from twin.specs.topology import lay_out
from twin.specs.workload import Slo, Workload


class Scenario(Preset):
    kind = "scenarios"
    cluster: ClusterSpec
    workload: Workload
    policy: Policy = Field(default_factory=lambda given: default_policy(given.get("cluster")))
    slo: Slo = Field(default_factory=Slo)
    faults: tuple[Fault, ...] = Field((), max_length=MAX_FAULTS)
    seed: int = Field(0, ge=0)

    @property
    def slos(self) -> list[Slo]:
        """Each class has its own SLO here, or else the scenario's. With no classes there is only that one."""
        return [each.slo or self.slo for each in self.workload.classes] or [self.slo]

    @field_validator("policy", mode="before")
    @classmethod
    def _change_the_default_policy(cls, policy: Any, info: ValidationInfo) -> Any:
        """Apply switches that name no preset to the cluster's default. Only they then count as given."""
        if not isinstance(policy, dict) or "preset" in policy:
            return policy
        preset = default_policy(info.data.get("cluster")).preset
        whole = Policy.model_validate({"preset": preset} | policy, context=info.context)
        return Policy.model_construct(set(policy), **dict(whole))

    @model_validator(mode="after")
    def _workload_can_be_played(self) -> Self:
        self.workload.require_source()
        return self

    @model_validator(mode="after")
    def _faults_can_happen(self) -> Self:
        if not self.faults:
            return self
        topology = lay_out(self.cluster)
        for fault in self.faults:
            fault.require_in(topology)
            fault.require_store_in(self.cluster)
        lost_for_ever = {fault.node for fault in self.faults if fault.kind == "node" and not fault.for_s}
        for role in self.cluster.pools:
            instances = [instance for instance in topology.instances if instance.role == role]
            if all(lost_for_ever.intersection(instance.nodes) for instance in instances):
                raise ValueError(
                    f"the faults leave no {role} instance, so the run would never end; give for_s"
                )
        return self
