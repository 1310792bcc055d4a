"""One task predicts every cluster in turn, so a failure on one must not cost the others their predictions."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from controlplane.clusters.models import Cluster
from controlplane.outages.causes import outage_of

log = logging.getLogger(__name__)


@contextmanager
def isolated(cluster: Cluster) -> Iterator[None]:
    """Log a failure of the block, and go on. An outage is raised, since it would stop every cluster."""
    try:
        yield
    except Exception as error:
        if outage_of(error):
            raise
        log.exception("The twin could not predict %s.", cluster.name)
