"""What is asked of a cluster, and how well it must answer."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from twin import catalog
from twin.schema import NonNegative, Positive, Spec

Tokens = Annotated[float, Field(ge=0, le=1e7)]
Bin = tuple[Tokens, Tokens, Positive]


class Observed(Spec):
    """Traffic as engines' histograms show it. A bin is (low, high, weight), and is filled evenly."""

    prompt_tokens: tuple[Bin, ...] = Field(min_length=1, max_length=256)
    output_tokens: tuple[Bin, ...] = Field(min_length=1, max_length=256)
    hit_rate: float = Field(ge=0, le=1)


class Workload(Spec):
    preset: str | None = None
    trace: str | None = None
    observed: Observed | None = None
    agents: int = Field(1024, ge=1, le=1_000_000)
    rate: Positive | None = Field(None, description="Trajectories starting a second, as a Poisson stream")
    duration_s: float | None = Field(
        None, ge=1, le=1e6, description="Keeps `agents` at work for this long, starting in steady state"
    )
    append_scale: float = Field(1, ge=0.01, le=1000)
    generation_scale: float = Field(1, ge=0.01, le=1000)
    tool_s: NonNegative = Field(0, description="Mean of the exponential tool time before a turn")
    think_s: NonNegative = Field(0, description="Mean of the exponential time that a person adds to it")
    think_share: float = Field(1, ge=0, le=1, description="Share of turns that wait for a person")
    max_think_s: NonNegative | None = None
    time_scale: Positive = Field(1, description="Speeds up a trace's timestamps")

    @property
    def pause_s(self) -> float:
        """The mean wait before a generated turn."""
        return self.tool_s + self.think_share * self.think_s

    @property
    def longest_tokens(self) -> int | None:
        """Of a request. A trace has to be read to know."""
        if self.observed:
            prompts, outputs = self.observed.prompt_tokens, self.observed.output_tokens
            return round(sum(max(max(low, high) for low, high, _ in bins) for bins in (prompts, outputs)))
        return int(catalog.entry("workloads", self.preset)["max_tokens"]) if self.preset else None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if [self.preset, self.trace, self.observed].count(None) != 2:
            raise ValueError("give either preset or trace, or else observed")
        if self.duration_s and self.rate:
            raise ValueError("duration_s holds the number of agents steady, so it takes no rate")
        if self.preset is not None:
            catalog.entry("workloads", self.preset)
        if self.trace is None:
            return self
        generated = (
            "agents",
            "duration_s",
            "append_scale",
            "generation_scale",
            "tool_s",
            "think_s",
            "think_share",
        )
        for key in generated:
            if getattr(self, key) != Workload.model_fields[key].default:
                raise ValueError(f"{key} shapes generated workloads only; remove it to play a trace")
        return self


class Slo(Spec):
    ttft_s: Positive = 4
    tpot_s: Positive = 0.05
    statistic: Literal["mean", "p99"] = "mean"
