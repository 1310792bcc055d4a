"""What is asked of a cluster, and how well it must answer."""

from typing import Literal, Self

from pydantic import Field, model_validator

from twin import catalog
from twin.specs.base import NonNegative, Positive, Spec


class Workload(Spec):
    preset: str | None = None
    trace: str | None = None
    agents: int = Field(1024, ge=1, le=1_000_000)
    rate: Positive | None = Field(None, description="Trajectories starting a second, as a Poisson stream")
    append_scale: float = Field(1, ge=0.01, le=1000)
    generation_scale: float = Field(1, ge=0.01, le=1000)
    tool_s: NonNegative = Field(0, description="Mean of the exponential tool time before a turn")
    think_s: NonNegative = Field(0, description="Mean of the exponential time that a person adds to it")
    think_share: float = Field(1, ge=0, le=1, description="Share of turns that wait for a person")
    max_think_s: NonNegative | None = None
    time_scale: Positive = Field(1, description="Speeds up a trace's timestamps")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.preset is None) == (self.trace is None):
            raise ValueError("give either preset or trace")
        if self.preset is not None:
            catalog.entry("workloads", self.preset)
            return self
        generated = ("agents", "append_scale", "generation_scale", "tool_s", "think_s", "think_share")
        for key in generated:
            if getattr(self, key) != Workload.model_fields[key].default:
                raise ValueError(f"{key} shapes generated workloads only; remove it to play a trace")
        return self


class Slo(Spec):
    ttft_s: Positive = 4
    tpot_s: Positive = 0.05
    statistic: Literal["mean", "p99"] = "mean"
