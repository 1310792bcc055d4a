"""The Celery application. The broker only wakes workers; the database holds the truth."""

import os

from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "controlplane.settings")

app = Celery("twinpath", include=["controlplane.scheduler.tasks"])
app.config_from_object("django.conf:settings", namespace="CELERY")
