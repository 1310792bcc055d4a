"""The bounds within which a cluster is advised to grow and shrink."""

from typing import Self

from pydantic import Field, model_validator

from twin.schema import Count, Spec


class Scaling(Spec):
    fewest_instances: int = Field(1, ge=1, le=1024, description="On each side")
    most_instances: int = Field(64, ge=1, le=1024)
    target_use: float = Field(0.8, ge=0.1, le=1)
    batch_ceiling: Count | None = Field(
        None, description="For a decode engine; by default what the SLO allows"
    )
    up_after_s: float = Field(30, ge=0, le=86400, description="How long a need must last")
    down_after_s: float = Field(300, ge=0, le=86400)
    automatic: bool = Field(False, description="A simulated cluster applies the advice by itself")
    drain_s: float = Field(30, ge=0, le=3600, description="In a simulated cluster, before an instance stops")
    restart_s: float = Field(120, ge=0, le=3600, description="And before a new one serves")

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Self:
        if self.fewest_instances > self.most_instances:
            raise ValueError("fewest_instances is over most_instances")
        return self
