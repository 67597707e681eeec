"""What the console needs from the project's settings."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage
from django.shortcuts import resolve_url
from django.template import engines
from django.urls import NoReverseMatch, is_valid_path, reverse
from django.utils.module_loading import import_string

from batchadmin.checks.base import error, system_check, warning

_CONSOLE_APPS = ["django_htmx", *(f"django.contrib.{name}" for name in ("auth", "messages", "staticfiles"))]
_CONSOLE_MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
_CONSOLE_PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.messages.context_processors.messages",
]


@system_check
def _console() -> Iterator[CheckMessage]:
    try:
        reverse("batchadmin:home")
    except (NoReverseMatch, AttributeError):
        yield warning(
            10, "The console is not in the project's URLs.", 'Add path("batch/", include("batchadmin.console.urls")).'
        )
        return
    for app in _CONSOLE_APPS:
        if not apps.is_installed(app):
            yield error(11, f"The console needs {app}.", "Add it to INSTALLED_APPS.")
    used = [each for each in map(import_string, settings.MIDDLEWARE) if isinstance(each, type)]
    if apps.is_installed("django.contrib.auth"):  # without it, its middleware cannot be imported
        for path in _CONSOLE_MIDDLEWARE:
            if not any(issubclass(each, import_string(path)) for each in used):
                yield error(12, f"The console needs {path}.", "Add it to MIDDLEWARE.")
    engine: Any = next((each.engine for each in engines.all() if hasattr(each, "engine")), None)
    for path in _CONSOLE_PROCESSORS:
        if engine is None or path not in engine.context_processors:
            yield error(13, f"The console needs {path}.", "Add it to the context_processors of TEMPLATES.")
    if not _leads_somewhere(str(settings.LOGIN_URL)):
        yield warning(11, "LOGIN_URL matches no view, so nobody can log in.", 'Set it, for example to "admin:login".')


def _leads_somewhere(address: str) -> bool:
    try:
        parts = urlsplit(resolve_url(address))
    except NoReverseMatch:
        return False
    return bool(parts.netloc or settings.FORCE_SCRIPT_NAME or is_valid_path(parts.path))
