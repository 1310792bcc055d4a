from threading import Lock

from controlplane.celery import app
from controlplane.clusters.models import Cluster
from controlplane.predictions import drift, guard_forecasts
from controlplane.predictions.isolation import isolated

_predicting = Lock()


@app.task
def predict() -> None:
    """Refresh each twin's prediction and the guards' forecasts, unless this process is already doing so."""
    if not _predicting.acquire(blocking=False):
        return
    try:
        guard_forecasts.refresh()
        for cluster in Cluster.objects.exclude(serving=None):
            with isolated(cluster):
                drift.refresh(cluster)
    finally:
        _predicting.release()
