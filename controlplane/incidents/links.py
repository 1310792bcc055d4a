"""Pages and alerts link to a stretch of a cluster's past, which its Overview then shows."""

import math
import time
from urllib.parse import urlencode

CONTEXT_S = 60
"""A link's range has this much time before and after it, or a quarter of its length if that is more."""
CONTEXT_SHARE = 0.25


def range_href(cluster_name: str, since: float, until: float | None, incident_id: int | None = None) -> str:
    """Return the address of a stretch of time with some context. One with no end runs until now."""
    now = time.time()
    until = min(now, until or now)
    context_s = max(CONTEXT_S, CONTEXT_SHARE * (until - since))
    query = {"since": math.floor(since - context_s), "until": math.ceil(until + context_s)}
    if incident_id is not None:
        query["incident"] = incident_id
    return f"/clusters/{cluster_name}?{urlencode(query)}"
