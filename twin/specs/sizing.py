"""The planner's input: a goal, and what it may choose from."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from twin.models.precision import Precision
from twin.schema import NonNegative, Positive
from twin.specs.policy import Policy
from twin.specs.prices import Prices
from twin.specs.scenario import Scenario

MAX_GPUS = 2048

Pools = Literal["colocated", "disaggregated"]
Headroom = Annotated[float, Field(ge=0, le=0.9, description="Leave this share of the capacity unused.")]
DEFAULT_HEADROOM = 0.2
RequestRate = Annotated[float, Field(ge=0.001, le=100_000)]


class PlannerGoal(Prices):
    """The scenario gives the model, calibration, workload and SLO, and fills each list that is empty."""

    gpus: int | None = Field(None, ge=2, le=MAX_GPUS, description="Use at most this many GPUs.")
    requests_per_s: Positive | None = Field(None, description="Serve at least this many requests a second.")
    headroom: Headroom = DEFAULT_HEADROOM
    whole_racks: bool = Field(
        False, description="Hardware is paid for by the NVLink domain, not by the node."
    )
    precisions: tuple[Precision, ...] = Field((), max_length=len(get_args(Precision)))
    draft_tokens: tuple[Annotated[int, Field(ge=0, le=16)], ...] = Field((), max_length=4)
    storage_nics: tuple[Annotated[int, Field(ge=1, le=16)], ...] = Field((), max_length=4)
    policies: tuple[Policy, ...] = Field((), max_length=4)
    pools: tuple[Pools, ...] = Field(
        (), max_length=2, description="Try only these. By default both are tried."
    )
    dram_cache_gb: tuple[NonNegative, ...] = Field(
        (), max_length=4, description="Try these sizes of each node's prefix cache in DRAM."
    )
    buffer_gb: tuple[Positive, ...] = Field(
        (), max_length=4, description="Try these sizes of each node's DRAM buffer."
    )

    @model_validator(mode="after")
    def _has_a_goal(self) -> Self:
        if not (self.gpus or self.requests_per_s):
            raise ValueError("give gpus, requests_per_s, or both")
        return self


class PlannerInput(PlannerGoal):
    scenario: Scenario

    def policies_for(self, pools: Pools) -> list[Policy]:
        """Return the policies to try on such pools. A colocated pool has no DRAM buffers."""
        if self.pools and pools not in self.pools:
            return []
        policies = list(self.policies or [self.scenario.policy])
        if pools == "disaggregated":
            return policies
        unbuffered = [policy for policy in policies if not policy.uses_buffers]
        return unbuffered if unbuffered or self.policies else [self.scenario.policy.with_preset("stock")]

    @model_validator(mode="after")
    def _every_choice_takes_effect(self) -> Self:
        colocated = self.policies_for("colocated")
        disaggregated = self.policies_for("disaggregated")
        for policy in self.policies:
            if policy not in colocated + disaggregated:
                raise ValueError(f"the policy {policy.preset} needs prefill and decode pools, so allow those")
        if "colocated" in self.pools and not colocated:
            raise ValueError("none of these policies runs on a colocated pool; add the policy stock")
        if self.buffer_gb and not any(policy.uses_buffers for policy in disaggregated):
            raise ValueError("none of these policies has DRAM buffers to size; add one such as dualpath")
        if self.dram_cache_gb and not (colocated or any(policy.local_cache for policy in disaggregated)):
            raise ValueError("none of these policies caches prefixes in DRAM; add the policy stock")
        return self

    @model_validator(mode="after")
    def _needs_no_store_that_is_missing(self) -> Self:
        if self.scenario.cluster.store:
            return self
        mend = "or give the cluster a store, as in cluster.storage.gb_per_s=500"
        if self.storage_nics or any(offer.storage_nic_hour for offer in self.offers):
            raise ValueError(
                f"with storage: none there are no storage NICs to choose or pay for; leave them out, {mend}"
            )
        if self.storage_tb_month:
            raise ValueError(
                f"with storage: none there is no storage to pay for; leave its price out, {mend}"
            )
        for policy in self.policies_for("disaggregated"):
            if not (policy.local_cache or policy.keep_in != "none"):
                raise ValueError(
                    f"with storage: none the policy {policy.preset} has nowhere to cache a prefix; "
                    f"use the policy stock, {mend}"
                )
        return self
