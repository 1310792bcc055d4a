"""The route for alerts takes and returns these models. A `Notice` adds a link to `AlertDetail`."""

from typing import Literal

from ninja import Schema

from controlplane.clusters.schemas import Basis
from controlplane.replies import Reply
from twin.schema import Name

AlertState = Literal["firing", "resolved"]


class AlertFilters(Schema):
    cluster: Name | None = None
    state: AlertState | None = None


class AlertDetail(Reply):
    """An alert that has fired. Its times are in seconds since the epoch."""

    cluster: str
    basis: Basis
    state: AlertState
    id: int
    kind: str
    subject: str
    summary: str
    """A firing alert says how things are now. A resolved one says how they were at their worst."""
    started_at: float
    fired_at: float
    cleared_at: float | None
    """The condition went away at this time. The alert resolves once it has stayed away."""
    resolved_at: float | None
