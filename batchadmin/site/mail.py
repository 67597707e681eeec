"""Gives Django the site's mail server, in the style of settings that the Django version and the site's owner use."""

import smtplib
from functools import cache
from typing import Any

import django
from django.conf import global_settings, settings
from django.core.mail.backends.smtp import EmailBackend

_OLDER_NAMES = {
    "host": "EMAIL_HOST",
    "port": "EMAIL_PORT",
    "username": "EMAIL_HOST_USER",
    "password": "EMAIL_HOST_PASSWORD",
    "use_tls": "EMAIL_USE_TLS",
    "use_ssl": "EMAIL_USE_SSL",
}


@cache  # Django readies its apps again in some tests, whose mail must stay in the outbox
def apply_mailer() -> None:
    """Sets MAILERS or the older EMAIL_* settings, since Django refuses to start with both.

    It runs once all the settings are loaded, because the site's owner may have added either style.
    """
    mailer = settings.SITE_MAILER
    if django.VERSION >= (6, 1) and not _has_older_settings():
        if not hasattr(settings, "MAILERS"):
            settings.MAILERS = {"default": mailer}
        return
    values = {_OLDER_NAMES[option]: value for option, value in mailer["OPTIONS"].items()}
    values["EMAIL_BACKEND"] = mailer["BACKEND"]
    if settings.EMAIL_USE_TLS or settings.EMAIL_USE_SSL:  # the owner demands it, so no choice of ours may weaken it
        del values["EMAIL_BACKEND"], values["EMAIL_USE_TLS"], values["EMAIL_USE_SSL"]
    for name, value in values.items():
        if not _is_set(name):
            setattr(settings, name, value)


def _has_older_settings() -> bool:
    names = {name for name in dir(global_settings) if name.startswith("EMAIL_")} | {"EMAIL_FILE_PATH"}
    names -= {"EMAIL_SUBJECT_PREFIX", "EMAIL_USE_LOCALTIME"}  # these go with either style
    return any(_is_set(name) for name in names)


def _is_set(name: str) -> bool:
    return bool(settings.is_overridden(name))  # type: ignore[misc]


class _StartTlsIfOffered(smtplib.SMTP):
    def starttls(self, *arguments: Any, **options: Any) -> Any:
        self.ehlo_or_helo_if_needed()
        if self.has_extn("starttls"):
            super().starttls(*arguments, **options)


class RelayBackend(EmailBackend):
    """Does without STARTTLS if the server does not offer it, unless there is a login to protect."""

    @property
    def connection_class(self) -> Any:
        return super().connection_class if self.username else _StartTlsIfOffered
