"""This module holds the Celery application. The broker only wakes workers; the database holds the truth."""

import logging
import os
import signal
import warnings
from typing import Any

from celery import Celery
from celery.contrib.django.task import DjangoTask
from celery.signals import after_task_publish, beat_init, worker_ready
from django.conf import settings
from django.db import Error as DatabaseError

from controlplane import interpreter

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "controlplane.settings")
# Django's checks would import the API and the dashboard, which a worker does not need.
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")

# The warning is about pickles, and our messages are only ids in JSON.
warnings.filterwarnings("ignore", "You're running the worker with superuser")

log = logging.getLogger(__name__)


class _Task(DjangoTask):  # type: ignore[type-arg]
    """Celery keeps a large record of each failure, and an outage fails several tasks a second."""

    def __call__(self, *arguments: Any, **options: Any) -> None:
        try:
            super().__call__(*arguments, **options)
        except DatabaseError:
            log.exception("the task %s has failed", self.name)
        else:
            _touch_heartbeat()


app = Celery(
    "twinpath",
    include=["controlplane.tasks", "controlplane.whatif.tasks", "controlplane.predictions.tasks"],
    task_cls=_Task,
)
app.config_from_object("django.conf:settings", namespace="CELERY")


@worker_ready.connect
def _tune_interpreter(**_: object) -> None:
    interpreter.tune()


@worker_ready.connect
def _stop_on_hang_up(**_: object) -> None:
    """Treat SIGHUP as SIGTERM. Celery would restart itself by a command line that does not run."""
    signal.signal(signal.SIGHUP, signal.getsignal(signal.SIGTERM))


@beat_init.connect
def _stop_clock_at_once(**_: object) -> None:
    """The clock has nothing to save. Celery's handler raises, so a second signal prints a traceback."""
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: os._exit(0))


@after_task_publish.connect
def _touch_heartbeat(**_: object) -> None:
    """Touch the file by whose age a health check judges a worker or the clock."""
    if settings.TWINPATH.heartbeat:
        settings.TWINPATH.heartbeat.touch()
