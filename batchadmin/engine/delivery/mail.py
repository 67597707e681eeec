"""Alerts by mail, through the project's own mail settings."""

from collections.abc import Sequence
from typing import Any

from django.core import mail
from django.core.mail.backends import locmem

from batchadmin.engine.delivery.channel import Channel, NotSent
from batchadmin.engine.delivery.message import Message
from batchadmin.text import printable, text_of

_SOCKET_SECONDS = 10
_LONGEST_ERROR = 300


class Mail(Channel):
    key = name = "mail"

    def __init__(self, recipients: Sequence[str]) -> None:
        self._recipients = recipients

    def is_instant(self) -> bool:
        """Django's in-memory backend is, so that a test finds the mail in `mail.outbox` as soon as `launch` returns."""
        try:
            return type(_mailer()) is locmem.EmailBackend
        except Exception:  # `send` reports it
            return False

    def send(self, message: Message) -> None:
        subject = message.headline.replace("=?", "= ?")  # a mail program would decode what follows "=?"
        body = printable(f"{message.subject}\n\n{message.text}\n\n{message.url}\n")
        try:
            _mailer().send_messages([mail.EmailMessage(subject, body, to=self._recipients)])
        except Exception as error:
            raise NotSent(f"{type(error).__name__}: {text_of(error, _LONGEST_ERROR)}") from error


def _mailer() -> Any:
    """The project's default mailer. Django 6.1 brought `mailers`, which follows either style of settings."""
    mailer: Any = mail.mailers.default if hasattr(mail, "mailers") else mail.get_connection()
    if hasattr(mailer, "timeout") and mailer.timeout is None:  # a silent server would hold the thread for ever
        mailer.timeout = _SOCKET_SECONDS
    return mailer
