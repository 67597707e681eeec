"""Settings of the standalone site. Environment variables configure it."""

import json
import os
import re
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dj_database_url
from django.conf import global_settings

from batchadmin.site import CHECKOUT
from batchadmin.site.secret_key import stored_secret_key

_SITE = Path(os.environ.get("BATCHADMIN_SITE") or ".").resolve()  # manage.py sets it to its own folder
_LOOPBACK = ["localhost", "127.0.0.1", "[::1]"]


def _parsed(variable: str, parse: Callable[[str], Any], default: Any) -> Any:
    try:
        return parse(os.environ[variable]) if os.environ.get(variable) else default
    except ValueError as error:
        raise SystemExit(f"{variable} cannot be read: {error}") from None


def _listed(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()


BATCHADMIN_HOME = Path(os.environ.get("BATCHADMIN_HOME") or _SITE / "var").resolve()
BATCHADMIN_HOME.mkdir(mode=0o700, parents=True, exist_ok=True)
BATCHADMIN_LEASE_SECONDS = _parsed("BATCHADMIN_LEASE_SECONDS", float, 30)
BATCHADMIN_MAX_UPLOAD_MB = _parsed("BATCHADMIN_MAX_UPLOAD_MB", float, 1024)
BATCHADMIN_MAX_CONTEXT_MB = _parsed("BATCHADMIN_MAX_CONTEXT_MB", float, 1)
BATCHADMIN_RELEASE = os.environ.get("BATCHADMIN_RELEASE", "")
BATCHADMIN_ENVIRONMENT = os.environ.get("BATCHADMIN_ENVIRONMENT", "")
BATCHADMIN_SPRING = _parsed("BATCHADMIN_SPRING", json.loads, {})
BATCHADMIN_BROKER_URL = os.environ.get("BATCHADMIN_BROKER_URL", "")
BATCHADMIN_PARTITION_PROCESSES = _parsed("BATCHADMIN_PARTITION_PROCESSES", int, 0)


def _storages(text: str) -> dict[str, Any]:
    given = json.loads(text)
    if not isinstance(given, dict) or not all(isinstance(each, dict) and "BACKEND" in each for each in given.values()):
        raise ValueError('give {"ALIAS": {"BACKEND": "...", "OPTIONS": {...}}}, as in Django\'s STORAGES.')
    return given


STORAGES = {**global_settings.STORAGES, **_parsed("BATCHADMIN_STORAGES", _storages, {})}


def _folders(variable: str, default: str) -> list[str]:
    if variable in os.environ:
        return [each for each in re.split(f"{os.pathsep}(?!//)", os.environ[variable]) if each]  # not in storage://
    (BATCHADMIN_HOME / default).mkdir(exist_ok=True)
    return [str(BATCHADMIN_HOME / default)]


BATCHADMIN_READ_FOLDERS = _folders("BATCHADMIN_READ_FOLDERS", "inbox")
BATCHADMIN_WRITE_FOLDERS = _folders("BATCHADMIN_WRITE_FOLDERS", "outbox")

SECRET_KEY = os.environ.get("BATCHADMIN_SECRET_KEY") or stored_secret_key(BATCHADMIN_HOME)
DEBUG = os.environ.get("BATCHADMIN_DEBUG") == "1"
BATCHADMIN_URL = os.environ.get("BATCHADMIN_URL") or "http://localhost:8000"
ALLOWED_HOSTS = [*_LOOPBACK, str(urlsplit(BATCHADMIN_URL).hostname), *_listed("BATCHADMIN_ALLOWED_HOSTS")]
if BATCHADMIN_URL.startswith("https:"):
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_REDIRECT_EXEMPT = ["^health/$", "^metrics/$"]  # probes and Prometheus often go round the proxy
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    CSRF_TRUSTED_ORIGINS = [f"https://{urlsplit(BATCHADMIN_URL).netloc}"]
# HSTS for subdomains, and its preloading, bind a whole domain, so they are for its owner to choose.
SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]

BATCHADMIN_METRICS_TOKEN = os.environ.get("BATCHADMIN_METRICS_TOKEN", "")
BATCHADMIN_ALERT_TO = _listed("BATCHADMIN_ALERT_TO")
BATCHADMIN_WEBHOOKS = _parsed("BATCHADMIN_WEBHOOKS", json.loads, [])
BATCHADMIN_TEAMS = _parsed("BATCHADMIN_TEAMS", json.loads, {})
DEFAULT_EXCEPTION_REPORTER_FILTER = "batchadmin.error_reports.HideWebhooks"
DEFAULT_FROM_EMAIL = os.environ.get("BATCHADMIN_EMAIL_FROM") or f"batchadmin@{urlsplit(BATCHADMIN_URL).hostname}"


def _mailer() -> dict[str, Any]:
    host = os.environ.get("BATCHADMIN_EMAIL_HOST") or "localhost"
    port = _parsed("BATCHADMIN_EMAIL_PORT", int, 25 if host in _LOOPBACK else 587)
    backend = "django.core.mail.backends.smtp.EmailBackend"
    if os.environ.get("BATCHADMIN_EMAIL_SECURITY"):
        security = os.environ["BATCHADMIN_EMAIL_SECURITY"]
    elif port == 465:
        security = "tls"
    elif host in _LOOPBACK:
        security = "none"
    else:
        security = "starttls"
        if port != 587:
            backend = "batchadmin.site.mail.RelayBackend"
    if security not in ("tls", "starttls", "none"):
        raise SystemExit("BATCHADMIN_EMAIL_SECURITY cannot be read: give tls, starttls or none.")
    options = {
        "host": host,
        "port": port,
        "username": os.environ.get("BATCHADMIN_EMAIL_USER", ""),
        "password": os.environ.get("BATCHADMIN_EMAIL_PASSWORD", ""),
        "use_ssl": security == "tls",
        "use_tls": security == "starttls",
    }
    return {"BACKEND": backend, "OPTIONS": options}


SITE_MAILER = _mailer()  # the site's app turns it into Django's mail settings, wherever the owner has set none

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
    "batchadmin.site",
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
CSRF_FAILURE_VIEW = "batchadmin.site.error_pages.stale_form"
WSGI_APPLICATION = "batchadmin.site.wsgi.application"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [CHECKOUT / "templates"] if CHECKOUT else [],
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
STATICFILES_DIRS = [CHECKOUT / "static"] if CHECKOUT else []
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
