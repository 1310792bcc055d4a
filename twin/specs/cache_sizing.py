"""What may be asked of a cache curve, beside the workload and the model."""

from pydantic import Field

from twin.schema import Positive, Spec
from twin.specs.scenario import Scenario

MAX_ASKED_SIZES = 64


class CacheOptions(Spec):
    capacities_gb: tuple[Positive, ...] = Field(
        (), max_length=MAX_ASKED_SIZES, description="The curve has these sizes too, beside its own."
    )
    requests_per_s: float | None = Field(
        None,
        ge=1e-4,
        le=1e6,
        description="The workload keeps up this request rate, in place of its own pace.",
    )
    ttft_s: float | None = Field(
        None, ge=0, le=1e5, description="An answer begins after this long. By default that is 2 s."
    )
    tpot_s: float | None = Field(
        None, ge=0, le=1e3, description="Each token of an answer takes this long. By default that is 25 ms."
    )


class CacheInput(CacheOptions):
    scenario: Scenario
