"""One settings file. With no environment it is the embedded mode; `DATABASE_URL` makes it production."""

from datetime import timedelta
from typing import Any

import dj_database_url

from controlplane.environment import Environment
from controlplane.home import home, stored_secret_key
from twin.specs.messages import MAX_MESSAGE_BYTES

TWINPATH = Environment.read()
SECRET_KEY = TWINPATH.secret_key or stored_secret_key()
ALLOWED_HOSTS = TWINPATH.allowed_hosts or ["127.0.0.1", "localhost", "[::1]"]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = TWINPATH.https
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if TWINPATH.https else None
SECURE_HSTS_SECONDS = 365 * 86400 * TWINPATH.https

DATABASES: dict[str, Any]
if TWINPATH.database_url:
    DATABASES = {"default": dj_database_url.parse(TWINPATH.database_url, conn_health_checks=True)}
    _pool = {"min_size": 1, "max_size": 10, "timeout": 5, "reconnect_timeout": 2}
    DATABASES["default"]["OPTIONS"] = {"pool": _pool, "connect_timeout": 5} | DATABASES["default"].get(
        "OPTIONS", {}
    )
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

CELERY_BROKER_TRANSPORT_OPTIONS: dict[str, Any]
if TWINPATH.redis_url:
    CELERY_BROKER_URL = TWINPATH.redis_url
    CELERY_BROKER_TRANSPORT_OPTIONS = {"socket_timeout": 10, "socket_connect_timeout": 5, "max_retries": 1}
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
    "deliver": {"task": "controlplane.scheduler.tasks.deliver", "schedule": 5, "options": {"expires": 5}},
    "work": {"task": "controlplane.whatif.tasks.work", "schedule": 1, "options": {"expires": 2}},
    "predict": {"task": "controlplane.predictions.tasks.predict", "schedule": 15, "options": {"expires": 15}},
}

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
    "django.middleware.gzip.GZipMiddleware",
    "django.middleware.http.ConditionalGetMiddleware",
    "controlplane.rest.errors_as_json",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "controlplane.access.proxy.single_sign_on",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AXES_FAILURE_LIMIT, AXES_COOLOFF_TIME = 5, timedelta(minutes=15)
AXES_LOCKOUT_PARAMETERS = ["username", "ip_address"]
AXES_LOCKOUT_TEMPLATE = "registration/login.html"
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = AXES_VERBOSE = False
AXES_DISABLE_ACCESS_LOG = AXES_RESET_ON_SUCCESS = True
STATIC_URL = "/static/"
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
    "loggers": {"django.request": {"level": "ERROR"}, "psycopg.pool": {"level": "ERROR"}},
}
