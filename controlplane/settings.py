"""Django reads its settings here. The mode is embedded, unless `DATABASE_URL` makes it production."""

from datetime import timedelta
from typing import Any

import dj_database_url

from controlplane.environment import Environment
from controlplane.home import home, stored_secret_key
from controlplane.outages.postgresql import WatchedConnection
from twin.specs.messages import MAX_MESSAGE_BYTES

TWINPATH = Environment.read()

# Security

SECRET_KEY = TWINPATH.secret_key or stored_secret_key()
ALLOWED_HOSTS = TWINPATH.allowed_hosts or ["127.0.0.1", "localhost", "[::1]"]
if TWINPATH.https:
    SESSION_COOKIE_SECURE = True
    CSRF_COOKIE_SECURE = True
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_HSTS_SECONDS = int(timedelta(days=365).total_seconds())

# The database

_database: Any
if TWINPATH.database_url:
    _database = dj_database_url.parse(TWINPATH.database_url, conn_health_checks=True)
    _pool = {"min_size": 1, "max_size": 10, "timeout": 5, "reconnect_timeout": 2}
    _default_options = {
        "pool": _pool | {"connection_class": WatchedConnection},
        "connect_timeout": 5,
        # These end a connection whose host has vanished, as after a failover, in about 20 s.
        "keepalives_idle": 5,
        "keepalives_interval": 5,
        "keepalives_count": 3,
        "tcp_user_timeout": 20_000,
    }
    _database["OPTIONS"] = _default_options | _database.get("OPTIONS", {})
else:
    _database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": home() / "twinpath.sqlite3",
        # SQLite has no row locks, so a transaction takes the write lock as it begins.
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
            "init_command": "PRAGMA journal_mode=WAL",
        },
    }
DATABASES = {"default": _database}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

# Celery

CELERY_BROKER_TRANSPORT_OPTIONS: dict[str, Any]
if TWINPATH.redis_url:
    CELERY_BROKER_URL = TWINPATH.redis_url
    CELERY_BROKER_TRANSPORT_OPTIONS = {"socket_timeout": 10, "socket_connect_timeout": 5, "max_retries": 1}
else:
    _broker_folder = home() / "broker"
    CELERY_BROKER_URL = "filesystem://localhost"
    CELERY_BROKER_TRANSPORT = "controlplane.broker:AtomicFileTransport"
    CELERY_BROKER_TRANSPORT_OPTIONS = {
        "polling_interval": 0.05,
        "data_folder_in": str(_broker_folder / "messages"),
        "data_folder_out": str(_broker_folder / "messages"),
        "control_folder": str(_broker_folder / "control"),
    }
CELERY_TASK_IGNORE_RESULT = True
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
# No task is acknowledged late, so this only silences a warning at each loss of the broker.
CELERY_WORKER_CANCEL_LONG_RUNNING_TASKS_ON_CONNECTION_LOSS = True
CELERY_WORKER_PREFETCH_MULTIPLIER = 16
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_DEFAULT_QUEUE = "work"
CELERY_TASK_ROUTES = {"controlplane.scheduler.tasks.tick*": {"queue": "ticks"}}
CELERY_BEAT_SCHEDULER = "controlplane.clock:Clock"
# Times are in seconds. The tasks named `scheduler.tasks` are in controlplane/tasks.py.
CELERY_BEAT_SCHEDULE = {
    "tick": {"task": "controlplane.scheduler.tasks.tick_all", "schedule": 1, "options": {"expires": 2}},
    "expire": {"task": "controlplane.scheduler.tasks.expire", "schedule": 60, "options": {"expires": 60}},
    "deliver": {"task": "controlplane.scheduler.tasks.deliver", "schedule": 5, "options": {"expires": 5}},
    "work": {"task": "controlplane.whatif.tasks.work", "schedule": 1, "options": {"expires": 2}},
    "predict": {"task": "controlplane.predictions.tasks.predict", "schedule": 15, "options": {"expires": 15}},
}

# Apps and requests

INSTALLED_APPS = [
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "axes",
    "ninja",
    "controlplane.access",
    "controlplane.clusters",
    "controlplane.tokens",
    "controlplane.policies",
    "controlplane.telemetry",
    "controlplane.incidents",
    "controlplane.scheduler",
    "controlplane.alerts",
    "controlplane.whatif",
    "controlplane.predictions",
    "controlplane.faults",
    "controlplane.scaling",
    "dashboard",
]
MIDDLEWARE = [
    "controlplane.access.proxy.client_address",
    "django.middleware.security.SecurityMiddleware",
    "controlplane.rest.GZipUnlessStreamed",
    "django.middleware.http.ConditionalGetMiddleware",
    "controlplane.rest.errors_as_json",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "controlplane.access.proxy.single_sign_on",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
    "controlplane.health.OutageMiddleware",
]
STATIC_URL = "/static/"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": ["django.contrib.auth.context_processors.auth"]},
    }
]
ROOT_URLCONF = "controlplane.urls"
APPEND_SLASH = False
DATA_UPLOAD_MAX_MEMORY_SIZE = MAX_MESSAGE_BYTES
TIME_ZONE = "UTC"

# Signing in. django-axes locks a name or an address after repeated failures.

AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_LOCKOUT_PARAMETERS = ["username", "ip_address"]
AXES_LOCKOUT_TEMPLATE = "registration/login.html"
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_RESET_ON_SUCCESS = True
AXES_DISABLE_ACCESS_LOG = True
AXES_VERBOSE = False
CSRF_FAILURE_VIEW = "controlplane.access.views.csrf_failure"
LOGIN_URL = "/login"
LOGIN_REDIRECT_URL = "/"
LOGOUT_REDIRECT_URL = LOGIN_URL
SESSION_COOKIE_NAME = "twinpath_session"

# Logging

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "plain": {
            "class": "twin.io.terminal.PrintableFormatter",
            "format": "%(asctime)s %(levelname)s %(name)s: %(message)s",
        }
    },
    "filters": {"outages": {"()": "controlplane.outages.log_filter.OutagesInOneLine"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain", "filters": ["outages"]}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"django.request": {"level": "ERROR"}, "psycopg.pool": {"level": "ERROR"}},
}
