"""One settings file. With no environment it is the embedded mode: SQLite, and a broker in files."""

import os
from typing import Any

import dj_database_url

from controlplane.home import home, stored_secret_key
from twin.specs.messages import MAX_MESSAGE_BYTES

SECRET_KEY = os.environ.get("TWINPATH_SECRET_KEY") or stored_secret_key()
ALLOWED_HOSTS = os.environ.get("TWINPATH_ALLOWED_HOSTS", "127.0.0.1,localhost,[::1]").split(",")

DATABASES: dict[str, Any]
if "DATABASE_URL" in os.environ:
    DATABASES = {"default": dj_database_url.config(conn_health_checks=True)}
else:
    DATABASES = {
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": home() / "twinpath.sqlite3",
            "OPTIONS": {
                "transaction_mode": "IMMEDIATE",
                "timeout": 20,
                "init_command": "PRAGMA journal_mode=WAL",
            },
        }
    }

if "REDIS_URL" in os.environ:
    CELERY_BROKER_URL = os.environ["REDIS_URL"]
else:
    CELERY_BROKER_URL = "filesystem://localhost"
    CELERY_BROKER_TRANSPORT = "controlplane.broker:Transport"
    CELERY_BROKER_TRANSPORT_OPTIONS = {
        "polling_interval": 0.05,
        **dict.fromkeys(("data_folder_in", "data_folder_out"), str(home() / "broker" / "messages")),
        "control_folder": str(home() / "broker" / "control"),
    }
CELERY_TASK_IGNORE_RESULT = True
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_PREFETCH_MULTIPLIER = 16
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_DEFAULT_QUEUE = "work"
CELERY_TASK_ROUTES = {"controlplane.scheduler.tasks.tick*": {"queue": "ticks"}}
CELERY_BEAT_SCHEDULER = "celery.beat:Scheduler"
CELERY_BEAT_SCHEDULE = {
    "tick": {"task": "controlplane.scheduler.tasks.tick_all", "schedule": 1, "options": {"expires": 2}},
    "expire": {"task": "controlplane.scheduler.tasks.expire", "schedule": 60, "options": {"expires": 60}},
}

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "controlplane.access",
    "controlplane.clusters",
    "controlplane.policies",
    "controlplane.telemetry",
    "controlplane.scheduler",
    "dashboard",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.middleware.gzip.GZipMiddleware",
    "django.middleware.http.ConditionalGetMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
TEMPLATES = [{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}]
ROOT_URLCONF = "controlplane.urls"
APPEND_SLASH = False
LOGIN_URL = LOGOUT_REDIRECT_URL = "/login"
LOGIN_REDIRECT_URL = "/"
SESSION_COOKIE_NAME = "twinpath_session"
DATA_UPLOAD_MAX_MEMORY_SIZE = MAX_MESSAGE_BYTES
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"django.request": {"level": "ERROR"}},
}
