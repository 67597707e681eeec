"""Settings of the standalone site. Environment variables configure it."""

import json
import os
from datetime import timedelta
from pathlib import Path

import dj_database_url

from batchadmin.site.secret_key import stored_secret_key

_CHECKOUT = Path(__file__).resolve().parents[2]

BATCHADMIN_HOME = Path(os.environ.get("BATCHADMIN_HOME") or _CHECKOUT / "var").resolve()
BATCHADMIN_HOME.mkdir(mode=0o700, parents=True, exist_ok=True)
BATCHADMIN_LEASE_SECONDS = float(os.environ.get("BATCHADMIN_LEASE_SECONDS") or 30)
BATCHADMIN_MAX_UPLOAD_MB = float(os.environ.get("BATCHADMIN_MAX_UPLOAD_MB") or 1024)
BATCHADMIN_ENVIRONMENT = os.environ.get("BATCHADMIN_ENVIRONMENT", "")
BATCHADMIN_SPRING = json.loads(os.environ.get("BATCHADMIN_SPRING") or "{}")
BATCHADMIN_BROKER_URL = os.environ.get("BATCHADMIN_BROKER_URL", "")
BATCHADMIN_PARTITION_PROCESSES = int(os.environ.get("BATCHADMIN_PARTITION_PROCESSES") or 0)


def _folders(variable: str, default: str) -> list[str]:
    if variable in os.environ:
        return [each for each in os.environ[variable].split(os.pathsep) if each]
    (BATCHADMIN_HOME / default).mkdir(exist_ok=True)
    return [str(BATCHADMIN_HOME / default)]


BATCHADMIN_READ_FOLDERS = _folders("BATCHADMIN_READ_FOLDERS", "inbox")
BATCHADMIN_WRITE_FOLDERS = _folders("BATCHADMIN_WRITE_FOLDERS", "outbox")

SECRET_KEY = os.environ.get("BATCHADMIN_SECRET_KEY") or stored_secret_key(BATCHADMIN_HOME)
DEBUG = os.environ.get("BATCHADMIN_DEBUG") == "1"
ALLOWED_HOSTS = (os.environ.get("BATCHADMIN_ALLOWED_HOSTS") or "localhost,127.0.0.1,[::1]").split(",")
TIME_ZONE = os.environ.get("BATCHADMIN_TIME_ZONE") or "UTC"

_database: dj_database_url.DBConfig = {
    "ENGINE": "django.db.backends.sqlite3",
    "NAME": str(BATCHADMIN_HOME / "db.sqlite3"),
}
if os.environ.get("DATABASE_URL"):
    _database = dj_database_url.config(disable_server_side_cursors=True)
if _database["ENGINE"].endswith("sqlite3"):
    _database["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 60,
        "init_command": "PRAGMA journal_mode=WAL",
        **_database.get("OPTIONS", {}),
    }
DATABASES = {"default": _database}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "batchadmin",
    "jobs",
    "axes",
    "django_htmx",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "batchadmin.site.security.content_security_policy",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "axes.middleware.AxesMiddleware",
]
ROOT_URLCONF = "batchadmin.site.urls"
WSGI_APPLICATION = "batchadmin.site.wsgi.application"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_CHECKOUT / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

STATIC_URL = "static/"
STATICFILES_DIRS = [_CHECKOUT / "static"]
WHITENOISE_USE_FINDERS = True

AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]  # so that a stranger elsewhere cannot lock an operator out
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_DISABLE_ACCESS_LOG = True
AXES_LOCKOUT_TEMPLATE = "batchadmin/locked_out.html"

LOGIN_REDIRECT_URL = "batchadmin:home"
LOGOUT_REDIRECT_URL = "login"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}"}
    for name in ("MinimumLengthValidator", "CommonPasswordValidator")
]

# Without DEBUG, Django would only email a server error, to nobody.
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"stderr": {"class": "logging.StreamHandler", "level": "ERROR"}},
    "loggers": {"django": {"handlers": ["stderr"]}},
}
