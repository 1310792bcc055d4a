from controlplane.replies import Reply
from twin.specs.pods import PodInstance


class PodsOfCluster(Reply):
    """These are the pods as the agents last reported them, and what has been made of them."""

    at: float | None
    """The latest report was taken at this time. It is null if no agent has watched the pods for a day."""
    items: list[PodInstance]
    problem: str | None
    """The cluster's definition does not follow the pods for this reason."""
    notes: list[str]
    """Each sentence says what has been assumed, or which pods have been left out."""
