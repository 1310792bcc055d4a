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
    """The advice for each pool, and the resize by which a simulated cluster is applying advice, if any."""

    basis: Literal["estimated"]
    applying: ResizeInProgress | None
