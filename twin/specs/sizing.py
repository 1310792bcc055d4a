"""What the planner is asked."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from twin.models.precision import Precision
from twin.schema import NonNegative, Positive, Spec
from twin.specs.hardware import Hardware
from twin.specs.policy import Policy
from twin.specs.scenario import Scenario

MAX_GPUS = 2048


class HardwareOffer(Spec):
    hardware: Hardware
    gpu_hour: Positive | None = Field(None, description="The price, in any one currency")
    storage_nic_hour: NonNegative = Field(0, description="The price of each storage NIC")


class PlannerGoal(Spec):
    """The scenario gives the model, calibration, workload and SLO, and fills each list that is empty."""

    gpus: int | None = Field(None, ge=2, le=MAX_GPUS, description="The budget")
    requests_per_s: Positive | None = Field(None, description="The target")
    headroom: float = Field(0.2, ge=0, le=0.9, description="The share of capacity that is to stay unused")
    whole_racks: bool = Field(False, description="Hardware is paid for by the NVLink domain, not the node")
    offers: tuple[HardwareOffer, ...] = Field((), max_length=8)
    precisions: tuple[Precision, ...] = Field((), max_length=5)
    draft_tokens: tuple[Annotated[int, Field(ge=0, le=16)], ...] = Field((), max_length=4)
    storage_nics: tuple[Annotated[int, Field(ge=1, le=16)], ...] = Field((), max_length=4)
    policies: tuple[Policy, ...] = Field((), max_length=4)

    @model_validator(mode="after")
    def _has_a_goal(self) -> Self:
        if not (self.gpus or self.requests_per_s):
            raise ValueError("give gpus, requests_per_s, or both")
        if len({offer.gpu_hour is None for offer in self.offers}) > 1:
            raise ValueError("give a price for every kind of hardware, or for none")
        return self


class PlannerInput(PlannerGoal):
    scenario: Scenario
