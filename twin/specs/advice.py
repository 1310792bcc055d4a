"""The input of the advice: today's fleet, the demand on it, and the user's prices."""

from typing import Self

from pydantic import Field, model_validator

from twin.specs.prices import Prices
from twin.specs.scenario import Scenario
from twin.specs.sizing import DEFAULT_HEADROOM, Headroom, RequestRate


class AdviceGoal(Prices):
    """An offer of today's hardware gives its price. Any other offer is hardware to try."""

    requests_per_s: RequestRate | None = Field(
        None, description="Every option serves this many requests a second. By default the workload says."
    )
    headroom: Headroom = DEFAULT_HEADROOM


class AdviceInput(AdviceGoal):
    scenario: Scenario
    rate_is_measured: bool = Field(False, description="A live cluster gave `requests_per_s`, and no user")

    @model_validator(mode="after")
    def _prices_todays_fleet(self) -> Self:
        for position, offer in enumerate(self.offers):
            if any(earlier.is_for(offer.hardware) for earlier in self.offers[:position]):
                raise ValueError(f"{offer.hardware.preset or 'one node'} is offered twice; give it one price")
        if not self.are_given:
            return self
        for pool in self.scenario.cluster.pools.values():
            if self.offer_for(pool.hardware) is None:
                name = pool.hardware.preset or "a node with the same GPUs"
                raise ValueError(f"today's fleet has no price to compare with; give that of {name} too")
        return self

    @model_validator(mode="after")
    def _is_a_real_fleet(self) -> Self:
        if self.scenario.policy.free_io:
            raise ValueError("no real fleet has free I/O, as the policy oracle does; give today's own policy")
        return self
