from threading import Lock

from controlplane.celery import app
from controlplane.clusters.models import Cluster
from controlplane.predictions import drift

_predicting = Lock()


@app.task
def predict() -> None:
    """Refresh the prediction of each cluster that has a twin, unless this process is already doing so."""
    if not _predicting.acquire(blocking=False):
        return
    try:
        for cluster in Cluster.objects.exclude(serving=None):
            drift.refresh(cluster)
    finally:
        _predicting.release()
