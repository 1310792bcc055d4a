from celery.signals import worker_shutting_down

from controlplane.celery import app
from controlplane.whatif import worker


@app.task
def work() -> None:
    """Execute queued runs until none is left."""
    worker.work()


@worker_shutting_down.connect
def _requeue_current_run(**_: object) -> None:
    """Make the run that is under way stop and return to the queue, so that shutdown need not wait."""
    worker.stopping.set()
