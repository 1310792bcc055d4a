from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from controlplane.replies import Reply
from twin.control.placement_preview import Placement
from twin.specs.plan import Plan


class PromptSize(BaseModel):
    input_tokens: int = Field(32_000, ge=1, le=100_000_000)
    hit_tokens: int = Field(0, ge=0, le=100_000_000, description="This many of the input tokens are cached.")


class PlanInForce(Plan):
    """A cluster's latest plan is the one in force."""

    created_at: datetime
    followers: dict[str, int | None] = Field(description="Each live follower last acknowledged this plan.")


class EstimatedPlacement(Placement):
    """A request would go to these engines now, judging by the load that they last reported."""

    basis: Literal["estimated"]


class DrainProgress(Reply):
    drained: bool
    obeyed: bool
    """A drain is obeyed only if a live agent follows plans, and no gateway is too old for it."""
    followers: list[str]
    note: str
    requests: int | None
    """Gateways still have this many requests there. It is null unless every gateway has just reported."""
    finished: bool
    """Every gateway has stopped sending requests there, and has none left, so the engines may be stopped."""


class NodeDrain(DrainProgress):
    node: str


class InstanceDrain(DrainProgress):
    instance: str
    drained_nodes: list[str]
    """These nodes of the instance are drained, which stops it whatever `drained` says."""
