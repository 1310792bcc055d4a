"""The bounds within which a cluster is advised to grow and shrink."""

from typing import Self

from pydantic import Field, model_validator

from twin.schema import Count, Spec


class Scaling(Spec):
    fewest_instances: int = Field(1, ge=1, le=1024, description="Each pool keeps at least this many.")
    most_instances: int = Field(64, ge=1, le=1024)
    target_use: float = Field(0.8, ge=0.1, le=1)
    batch_ceiling: Count | None = Field(
        None, description="A decode engine runs up to this many requests, or by default what the SLO allows."
    )
    up_after_s: float = Field(
        30, ge=0, le=86400, description="A need for more instances must last this long."
    )
    down_after_s: float = Field(300, ge=0, le=86400, description="A surplus must last this long.")
    automatic: bool = Field(False, description="A simulated cluster applies the advice by itself.")
    drain_s: float = Field(
        30, ge=0, le=3600, description="A simulated instance drains for this long before it stops."
    )
    restart_s: float = Field(
        120, ge=0, le=3600, description="A new simulated instance takes this long to start."
    )

    @model_validator(mode="after")
    def _bounds_are_in_order(self) -> Self:
        if self.fewest_instances > self.most_instances:
            raise ValueError("fewest_instances is over most_instances")
        return self
