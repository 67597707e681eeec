"""Checks a launch within its web request if that is quick, and otherwise in a process of its own.

That process is a local one even if there is a broker, whose workers may all be busy for hours.
"""

import threading
import time
from contextlib import suppress
from dataclasses import asdict
from functools import partial

from django.db import Error, connections

from batchadmin import check_progress
from batchadmin.check_progress import CheckProgress
from batchadmin.console.launch import downloads
from batchadmin.console.launch.asked import Asked
from batchadmin.console.launch.checking import outcome_of
from batchadmin.console.launch.outcome import Outcome
from batchadmin.definition.job import Job
from batchadmin.definition.registry import get_job
from batchadmin.engine.dispatch.processes import start_detached
from batchadmin.errors import Refusal
from batchadmin.repository import launch_checks
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import LaunchCheck

SECONDS_IN_A_REQUEST = 2
_SECONDS_BETWEEN_NOTES = 0.5


class _TakesLong(BaseException):
    """Not an Exception, so that nothing takes it for an error of the job's code."""


def begin(job: Job, asked: Asked, actor: Actor) -> LaunchCheck:
    """The check that it returns has its result, unless that will take a while."""
    _remove_expired()
    check = launch_checks.create(job.name, actor.name, asdict(asked))
    deadline = time.monotonic() + SECONDS_IN_A_REQUEST

    def give_up_if_late() -> None:
        if time.monotonic() > deadline:
            raise _TakesLong

    try:
        with check_progress.following(CheckProgress(give_up_if_late)):
            check.result = outcome_of(job, asked, actor).as_data()
    except _TakesLong:  # nothing has been written, so the other process can begin afresh
        start_detached(
            "--launch-check", str(check.pk), log_name=f"check-{check.pk}", on_failure=partial(_fail, check.pk)
        )
    else:
        launch_checks.end(check.pk, check.result)
    return check


def _fail(check_id: int, cause: str) -> None:
    refusal = Refusal(f"The check could not be made. {cause}")
    launch_checks.end(check_id, Outcome(refusal=refusal).as_data())


def carry_out(check_id: int) -> None:
    """In the process of its own."""
    check = launch_checks.take(check_id)
    if check is None:
        return
    progress = CheckProgress()
    has_ended = threading.Event()
    reporter = threading.Thread(target=_report, args=[check_id, progress, has_ended], name="batchadmin-progress")
    reporter.start()
    try:
        with check_progress.following(progress):
            outcome = outcome_of(get_job(check.job_name), Asked(**check.request), Actor(check.actor, "console"))
    finally:
        has_ended.set()
        reporter.join()
    launch_checks.end(check_id, outcome.as_data())


def _report(check_id: int, progress: CheckProgress, has_ended: threading.Event) -> None:
    """On a thread with its own connection, since a dry run's transactions are rolled back."""
    while not has_ended.wait(_SECONDS_BETWEEN_NOTES):
        with suppress(Error):  # on SQLite a job may be writing, and the check matters more than its progress
            launch_checks.note_progress(check_id, progress.activity, progress.fraction)
    connections.close_all()


def _remove_expired() -> None:
    expired = launch_checks.expired()
    for check in expired:
        downloads.remove((check.result or {}).get("downloads", {}))
    launch_checks.delete(expired)
