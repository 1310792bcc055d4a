"""These models hold the planner's recommendation. Their JSON form is public."""

from typing import Any, Literal

from pydantic import Field

from twin.analysis.sizing.design import PoolLayout
from twin.analysis.sizing.promise import Bounds
from twin.schema import Spec
from twin.specs.roles import Role


class Deployment(Spec):
    """A cluster that the planner simulated, with its figures at the rate that leaves the headroom."""

    hardware: str
    gpus: int
    sides: dict[Role, PoolLayout]
    precision: str
    draft_tokens: int
    storage_nics: int = Field(description="Each node has this many. With no store it has none")
    policy: str
    requests_per_s: float
    output_tokens_per_s: float
    ttft_s: float | None
    tpot_s: float | None
    gpu_hours_per_million_tokens: float = Field(description="The tokens are output tokens")
    cost_per_hour: float | None
    cost_per_million_tokens: float | None = Field(description="The tokens are output tokens")
    bottleneck: str
    scenario: dict[str, Any] = Field(description="The deployment at that rate, for `twinpath simulate`")
    # A result of the first release lacks the rest.
    dram_cache_gb: float | None = Field(None, description="Each node that caches prefixes has this much")
    buffer_gb: float | None = Field(None, description="Each node has this buffer, if the policy uses one")
    hit_rate: float | None = None
    requests_per_s_range: Bounds | None = None
    ttft_range_s: Bounds | None = None
    tpot_range_s: Bounds | None = None
    caveats: list[str] = []

    @property
    def is_colocated(self) -> bool:
        return "colocated" in self.sides

    @property
    def hourly_cost(self) -> float:
        """The cost of an hour is its price or, where no prices were given, its GPU-hours."""
        return self.cost_per_hour or self.gpus

    @property
    def token_cost(self) -> float:
        """The cost of a million output tokens is their price or, with no prices, their GPU-hours."""
        return self.cost_per_million_tokens or self.gpu_hours_per_million_tokens


class Recommendation(Spec):
    """The best deployment that the planner found, and the alternatives to it."""

    basis: Literal["simulated"] = "simulated"
    verdict: str
    warning: str | None = Field(None, description="This must be read before any of the figures")
    best: Deployment | None
    front: list[Deployment] = Field(
        description="The Pareto front, cheapest first: nothing simulated is both cheaper and faster"
    )
    by_hardware: list[Deployment] = Field(description="The best of each kind of hardware, the best first")
    by_pools: list[Deployment] = Field(
        [], description="The best colocated and the best disaggregated deployment, the better first"
    )
    too_close_to_call: bool
    screened: int = Field(description="How many deployments were rated in closed form")
    simulated: int = Field(description="How many deployments were simulated")
    notes: list[str]
    assumptions: list[str] = Field([], description="The defaults that the deployments' figures rest on")

    @property
    def shortlist(self) -> list[Deployment]:
        """The shortlist is the Pareto front, with the best of each kind, cheapest first."""
        listed: list[Deployment] = []
        for deployment in [*self.front, *self.by_hardware, *self.by_pools]:
            if deployment not in listed:
                listed.append(deployment)
        return sorted(listed, key=lambda deployment: deployment.hourly_cost)

    @property
    def labels(self) -> list[str]:
        """Each row of the shortlist has a label, which marks the winner."""
        labels = []
        for row, deployment in enumerate(self.shortlist, start=1):
            mark = " (best)" if deployment == self.best else ""
            labels.append(f"Row {row}: {deployment.gpus} GPUs of {deployment.hardware}{mark}")
        return labels
