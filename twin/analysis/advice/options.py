"""These models hold the advice. Their JSON form is public."""

from typing import Any

from pydantic import Field

from twin.analysis.cache_curve.result import CacheCurve
from twin.analysis.sizing.costs import Costs
from twin.analysis.sizing.design import PoolLayout
from twin.analysis.sizing.promise import Bounds
from twin.schema import Spec
from twin.specs.roles import Role

TODAY = "today"


class ClassLatencies(Spec):
    ttft_s: float | None
    tpot_s: float | None


class Option(Spec):
    """A fleet that serves the demand. All but today's are the smallest found that leave the headroom."""

    name: str
    title: str
    cost_per_month: float | None = Field(
        description="A month has 730 hours. It leaves out what has no price, and is null if GPUs have none"
    )
    saving: float = Field(description="It costs this share less than today, in money or else in GPU-hours")
    gpus: int
    hardware: str
    pools: dict[Role, PoolLayout]
    costs: Costs
    meets_slo: bool
    requests_per_s: float = Field(description="It served this rate, after the warm-up")
    ttft_s: float | None = Field(description="The latencies are the SLO's statistic, at the demand")
    tpot_s: float | None
    ttft_p99_s: float | None = Field(None, description="This is the tail, which an SLO on the mean hides")
    classes: dict[str, ClassLatencies] = {}
    hit_rate: float | None
    limited_by: str = Field(description="This gives way first, with more load or with fewer nodes")
    gpus_range: Bounds | None = Field(description="A real fleet may need this many. Today's size is a fact")
    cost_per_month_range: Bounds | None
    ttft_range_s: Bounds | None
    tpot_range_s: Bounds | None
    uses_dualpath: bool
    to_adopt: list[str]
    caveats: list[str]
    is_deployable: bool = Field(description="Real engines lack nothing for it that they have for today's")
    scenario: dict[str, Any] = Field(description="`twinpath simulate` gives these figures again from this")


class RuledOut(Spec):
    """A change that does not apply to this fleet, or that was tried and does not serve the demand."""

    name: str
    title: str
    reason: str


class Advice(Spec):
    """Every field is empty if the advice failed or was cancelled."""

    verdict: str | None = None
    recommended: str | None = Field(None, description="This names an option. `today` means no change")
    requests_per_s: float | None = Field(None, description="This is the demand that every option serves")
    demand: str | None = Field(None, description="This sentence says where the demand comes from")
    warning: str | None = Field(None, description="This must be read before any of the figures")
    options: list[Option] = Field([], description="Today comes first, and then the least effort first")
    ruled_out: list[RuledOut] = []
    cache: CacheCurve | None = Field(None, description="The hit rate against the cache's size, at the demand")
    notes: list[str] = []
    defaults: list[str] = Field([], description="The defaults that today's figures rest on")

    @property
    def labels(self) -> list[str]:
        """Each option has a label, which marks the recommended one and any that cannot be deployed."""
        labels = []
        for option in self.options:
            mark = "" if option.is_deployable else " (not deployable yet)"
            labels.append(option.title + (" (recommended)" if option.name == self.recommended else mark))
        return labels
