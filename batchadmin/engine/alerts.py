"""One alert for each incident, by signal and by mail. Nothing here can fail a job."""

import logging
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any
from urllib.parse import urljoin, urlsplit

from django.core import mail
from django.db import transaction
from django.urls import NoReverseMatch, reverse

from batchadmin import conf, signals
from batchadmin.definition.job import Job
from batchadmin.definition.registry import get_job
from batchadmin.errors import NoSuchJob, WorkerLost
from batchadmin.repository import alerts
from batchadmin.repository.models import Alert, Failure, InstanceSummary, Status
from batchadmin.text import counted, duration, printable

FAILED = "failed"
WORKER_LOST = "worker lost"
INTERRUPTED = "interrupted"
AWAITING_APPROVAL = "awaiting approval"
PAUSED = "paused"
OVERDUE = "overdue"
WITH_REJECTS = "completed with rejects"

_MAIL_SECONDS = 10
_LONGEST_MESSAGE = 1000

logger = logging.getLogger("batchadmin")


def note_ending(summary: InstanceSummary, failure: Failure | None) -> None:
    """Call it in the transaction that closes the attempt. Only the top-level job sends alerts."""
    is_child = summary.lease_id != summary.last_execution_id
    if is_child:
        return
    if failure:
        kind = WORKER_LOST if failure.error_type == WorkerLost.__name__ else FAILED
        message = str(failure)
    elif summary.status == Status.STOPPED and summary.interrupted:
        kind = INTERRUPTED
        message = "It was stopped by SIGTERM. `batch resume` or a restart carries on."
    elif summary.status == Status.COMPLETED and summary.rejected:
        kind = WITH_REJECTS
        message = f"It rejected {counted(summary.rejected, 'record')}."
    else:
        return

    occasion = str(summary.lease_id)
    if kind == FAILED:
        # An unattended restart that fails in the same way, with nothing more done, is the same incident.
        occasion = sha256(f"{summary.records} {message}".encode()).hexdigest()
    note(summary, kind, message, occasion)


def note(summary: InstanceSummary, kind: str, message: str, occasion: str) -> None:
    """Call it in the transaction that records the incident. An instance has one alert for each `occasion`."""
    alert = Alert(
        incident=f"instance {summary.pk} {occasion}",
        kind=kind,
        message=message[:_LONGEST_MESSAGE],
        job_name=summary.job_name,
        instance_id=summary.pk,
        subject=str(summary),
    )
    alerts.add(alert)
    transaction.on_commit(partial(send_due, alert.incident))


def note_overdue(job: Job, last_success: object) -> None:
    """It is the same incident until the job next completes."""
    assert job.expected_every
    message = f"It should complete every {duration(job.expected_every)}. Check what launches it."
    incident = f"{job.name} overdue since {last_success or 'ever'}"
    alerts.add(Alert(incident=incident, kind=OVERDUE, job_name=job.name, subject=job.name, message=message))


def send_due(incident: str | None = None) -> None:
    """Sends the alerts that are due. It stops at one whose mail fails a second time, since the server may be down."""
    try:
        for alert in alerts.due(incident):
            if not alerts.claim(alert):
                continue
            if not alert.tries:
                _signal(alert)
            try:
                _mail(alert)
            except Exception as error:
                logger.error("The alert for %s could not be mailed; `batch monitor` tries again. %r", alert, error)
                if alert.tries:
                    break
            else:
                alerts.mark_sent(alert)
    except Exception:
        logger.exception("Alerts could not be sent; `batch monitor` tries again.")


def _link(alert: Alert) -> str:
    try:
        if alert.instance_id:
            path = reverse("batchadmin:instance", args=[alert.instance_id])
        else:
            path = reverse("batchadmin:job", args=[alert.job_name])
        site = conf.site_url().rstrip("/")
    except (NoReverseMatch, AttributeError):  # a project need not have the console, or any URLs
        return ""
    if path.startswith(f"{urlsplit(site).path}/"):  # in a request, the path has the site's prefix already
        return urljoin(site, path)
    return site + path


def _signal(alert: Alert) -> None:
    job = None
    with suppress(NoSuchJob):
        job = get_job(alert.job_name)
    details = {"kind": alert.kind, "instance_id": alert.instance_id, "subject": alert.subject, "message": alert.message}
    signals.incident.send_robust(job, url=_link(alert), **details)


def _mail(alert: Alert) -> None:
    if recipients := conf.alert_recipients():
        site = " ".join(filter(None, ["batchadmin", conf.environment_name()]))
        subject = " ".join(printable(f"[{site}] {alert.kind.capitalize()}: {alert.subject[:150]}").split())
        body = printable(f"{alert.subject}\n\n{alert.message}\n\n{_link(alert)}\n")
        _mailer().send_messages([mail.EmailMessage(subject, body, to=recipients)])


def _mailer() -> Any:
    """The project's default one. Django 6.1 brought `mailers`, which follows either style of settings."""
    mailer: Any = mail.mailers.default if hasattr(mail, "mailers") else mail.get_connection()
    if hasattr(mailer, "timeout") and mailer.timeout is None:  # a silent server would hold the worker for ever
        mailer.timeout = _MAIL_SECONDS
    return mailer
