"""The route for incidents takes and returns these models."""

from controlplane.replies import Reply
from twin.telemetry.diagnosis import Diagnosis


class IncidentDetail(Reply):
    """An incident is a stretch of time with one diagnosis. Its times are in seconds since the epoch."""

    id: int
    started_at: float
    ended_at: float | None
    """The end is null while the incident lasts."""
    diagnosis: Diagnosis
    """This diagnosis was made at `worst_at`."""
    worst_at: float
    """The most requests waited at this time."""
