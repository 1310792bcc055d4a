"""The Celery application. The broker only wakes workers; the database holds the truth."""

import os
import warnings

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "controlplane.settings")

warnings.filterwarnings(
    "ignore", "You're running the worker with superuser"
)  # messages are JSON ids, never pickles

app = Celery("twinpath", include=["controlplane.scheduler.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")
