from typing import Literal

from controlplane.replies import Reply
from twin.control.scaling import ScalingAdvice
from twin.specs.roles import Role


class ResizeInProgress(Reply):
    nodes: dict[Role, int]
    """Each pool is to have this many nodes."""
    leaving: list[str]
    """These nodes have been drained, and will be removed."""
    done_at: float
    """The resized pools serve from this time, in seconds since the epoch."""


class ScalingReport(ScalingAdvice):
    """The report has the advice for each pool, and any resize that a simulated cluster has under way."""

    basis: Literal["estimated"]
    applying: ResizeInProgress | None
