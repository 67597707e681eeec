"""Does a page's slow work within its web request if it turns out quick, and otherwise in a process of its own.

That process is a local one even if there is a broker, whose workers may all be busy for hours.
"""

import json
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar, Self

from django.contrib.auth import get_user_model
from django.db import Error, connections, router
from django.utils import timezone

from batchadmin import check_progress, teams
from batchadmin.check_progress import CheckProgress
from batchadmin.console.launch import downloads
from batchadmin.engine.dispatch.processes import start_detached
from batchadmin.errors import Refusal, StorageUnavailable
from batchadmin.repository import launch_checks
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import LaunchCheck

SECONDS_IN_A_REQUEST = 2
_SECONDS_BETWEEN_NOTES = 0.5
_SILENCE = timedelta(minutes=1)  # after which a check may have died with its machine

# As JSON. If the other process failed, it has only "refusal". Lists that were stored are named under "downloads".
WorkResult = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Work:
    """Its fields are plain data, so that another process can take it up."""

    kind: ClassVar[str]

    def do(self, actor: Actor, *, is_in_request: bool) -> WorkResult:
        """It may be cut short and begun afresh, until it calls `check_progress.end`."""
        raise NotImplementedError

    def require_permission(self) -> None:
        """Raises a refusal unless the acting user may ask for it."""
        raise NotImplementedError

    def as_data(self) -> dict[str, Any]:
        return {"kind": self.kind, "fields": json.dumps(asdict(self))}  # as text, since a JSON column takes no NUL

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        return cls(**fields)

    @classmethod
    def stored_in(cls, check: LaunchCheck, kinds: Iterable[type[Self]]) -> Self | None:
        """None if it is of another kind."""
        for each in kinds:
            if each.kind == check.request["kind"]:
                return each.from_fields(json.loads(check.request["fields"]))
        return None


class _TakesLong(BaseException):
    """Not an Exception, so that nothing takes it for an error of the job's code."""


def do_if_quick(work: Work, actor: Actor) -> WorkResult | None:
    """Does the work, or returns None if it takes long. It has then written nothing, so a process can start it anew."""
    deadline = time.monotonic() + SECONDS_IN_A_REQUEST

    def give_up_if_late() -> None:
        if time.monotonic() > deadline:
            raise _TakesLong

    try:
        with check_progress.following(CheckProgress(give_up_if_late)):
            return work.do(actor, is_in_request=True)
    except _TakesLong:
        return None


def store(work: Work, job_name: str, actor: Actor) -> LaunchCheck:
    _remove_expired()
    return launch_checks.create(job_name, actor.name, work.as_data())


def start_process(check: LaunchCheck) -> None:
    start_detached("--launch-check", str(check.pk), log_name=f"check-{check.pk}", on_failure=partial(_fail, check.pk))


def _fail(check_id: int, cause: str) -> None:
    launch_checks.end(check_id, {"refusal": Refusal(f"The check could not be made. {cause}").as_data()})


def is_silent(check: LaunchCheck) -> bool:
    return timezone.now() - check.heard_at > _SILENCE


def carry_out(check_id: int, kinds: Iterable[type[Work]]) -> None:
    """Does a stored check's work. It runs in the process that `start_process` started."""
    check = launch_checks.take(check_id)
    if check is None:
        return
    work = Work.stored_in(check, kinds)
    assert work
    progress = CheckProgress()
    has_ended = threading.Event()
    reporter = threading.Thread(target=_report, args=[check_id, progress, has_ended], name="batchadmin-progress")
    reporter.start()
    try:
        with check_progress.following(progress), teams.acting_for(_user_called(check.actor)):
            result = _do_if_permitted(work, Actor(check.actor, "console"))
    finally:
        has_ended.set()
        reporter.join()
    launch_checks.end(check_id, result)


def _user_called(name: str) -> Any:
    """The user, with the permissions that they have now. A deleted user has none."""
    from django.contrib.auth.models import AnonymousUser  # a project without the console may lack that app

    model = get_user_model()
    users = model._default_manager.db_manager(router.db_for_write(model))  # a replica may be behind
    return users.filter(**{model.USERNAME_FIELD: name}).first() or AnonymousUser()


def _do_if_permitted(work: Work, actor: Actor) -> WorkResult:
    try:
        work.require_permission()
    except Refusal as refusal:
        return {"refusal": refusal.as_data()}
    return work.do(actor, is_in_request=False)


def _report(check_id: int, progress: CheckProgress, has_ended: threading.Event) -> None:
    """Stores the progress. It has its own thread and connection, since a dry run's transactions are rolled back."""
    while not has_ended.wait(_SECONDS_BETWEEN_NOTES):
        with suppress(Error):  # on SQLite a job may be writing, and the check matters more than its progress
            launch_checks.note_progress(check_id, progress.activity, progress.fraction)
    connections.close_all()


def _remove_expired() -> None:
    expired = launch_checks.expired()
    with suppress(StorageUnavailable):  # they can wait, and this request may not need the storage
        for check in expired:
            downloads.remove((check.result or {}).get("downloads", {}))
        launch_checks.delete(expired)
