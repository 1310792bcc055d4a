"""The routes for faults return these models."""

from typing import Annotated

from controlplane.replies import DescribedAs, Json, Reply
from twin.specs.fault import Fault


class InjectionDetail(Reply):
    """A fault that has been injected. Its times are in seconds since the epoch."""

    id: int
    fault: Annotated[Json, DescribedAs(Fault)]
    summary: str
    starts_at: float
    ends_at: float | None
    """The end is null for a fault that lasts until it is deleted."""
