"""Stop, abandon, recover and restart, done so that a JVM notices them and can carry on."""

import re
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.utils import timezone

from batchadmin import conf
from batchadmin.engine.operations import checked_note, checked_reason
from batchadmin.engine.overview import UNKNOWN
from batchadmin.errors import (
    InvalidJobParameters,
    JobExecutionAlreadyRunning,
    JobNotRestartable,
    JobNotRunning,
    NoSuchInstance,
    ReadOnlyRepository,
    Refusal,
    StaleRequest,
)
from batchadmin.repository import actions
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Action, Status
from batchadmin.repository.models.spring import RESUMABLE, RUNNING
from batchadmin.spring.histories import Attempt, History, histories
from batchadmin.spring.repositories import Repository, Session
from batchadmin.text import quoted

_OPEN = [*map(str, RUNNING), UNKNOWN]
_START_SECONDS = 15
_STARTING_SECONDS = 120  # for which a restart is taken to be on its way
_ONE_WORD = re.compile(r"\w[\w.-]*")

# Spring Batch looks at a status only when the version has moved.
_CHANGE = "UPDATE TABLE SET version = coalesce(version, 0) + 1, last_updated = %(now)s, status = %(status)s"


def history_of(query: Session, instance_id: int) -> History:
    if not 0 < instance_id < 2**63 or not (found := histories(query, [instance_id])):
        raise NoSuchInstance(f"The repository {query.repository.name} has no instance {instance_id} that has run.")
    return found[instance_id]


def subject(repository: Repository, history: History) -> str:
    return f"Spring Batch {repository.name}: {history.job} instance {history.id}"


def actions_on(repository: Repository, history: History, limit: int) -> list[Action]:
    """Newest first."""
    return list(Action.objects.filter(instance=None, subject=subject(repository, history)).order_by("-pk")[:limit])


def needs_recovery(attempt: Attempt) -> bool:
    """Any of these rows makes Spring Batch refuse a launch."""
    is_open = attempt.status in _OPEN or any(step.status in _OPEN for step in attempt.all_steps)
    return is_open and attempt.status not in (Status.COMPLETED, Status.ABANDONED)


class Operator:
    """`seen` is the activity of the attempt that the operator was looking at."""

    def __init__(self, repository: Repository, instance_id: int, actor: Actor, seen: str) -> None:
        self._repository, self._instance_id, self._actor, self._seen = repository, instance_id, actor, seen

    @contextmanager
    def _acting(self, name: str, reason: str = "") -> Iterator[tuple[Session, History]]:
        """The instance's row is locked, which makes two operators take turns, and holds up no JVM."""
        with self._repository.session() as query:
            self._subject = subject(self._repository, history_of(query, self._instance_id))
        try:
            if not self._repository.actions:
                raise ReadOnlyRepository(f"The repository {self._repository.name} is attached without actions.")
            with self._repository.session(writing=True) as query:
                query("SELECT FROM {instance} WHERE job_instance_id = %(id)s FOR NO KEY UPDATE", id=self._instance_id)
                history = history_of(query, self._instance_id)
                if self._seen.partition(":")[0] != str(history.latest.id):
                    raise StaleRequest(
                        f"Attempt {history.latest.number} is not the one on your page; look at it first."
                    )
                yield query, history
        except Refusal as refusal:
            actions.record(self._subject, name, self._actor, str(refusal), reason, refused=True)
            raise

    def _done(self, name: str, outcome: str, reason: str = "") -> str:
        actions.record(self._subject, name, self._actor, outcome, reason)
        return outcome

    def _change(self, query: Session, table: str, attempt: Attempt, allowed: list[str], status: str, more: str) -> bool:
        statement = _CHANGE.replace("TABLE", table) + more
        statement += " WHERE job_execution_id = %(id)s AND status = ANY(%(allowed)s) RETURNING version"
        now = self._repository.naive(timezone.now())
        return bool(query(statement, now=now, status=str(status), id=attempt.id, allowed=list(map(str, allowed))))

    def stop(self) -> str:
        with self._acting("stop") as (query, history):
            if not self._change(
                query, "{execution}", history.latest, [Status.STARTING, Status.STARTED], Status.STOPPING, ""
            ):
                raise JobNotRunning(f"Instance {history.id} is not running, or has been asked to stop already.")
            return self._done(
                "stop", f"Attempt {history.latest.number} will stop when its current chunk has committed."
            )

    def abandon(self, reason: str) -> str:
        with self._acting("abandon", reason := checked_reason(reason)) as (query, history):
            _refuse_unless_ended(history)
            if not self._change(
                query, "{execution}", history.latest, [*RESUMABLE], Status.ABANDONED, ", end_time = %(now)s"
            ):
                raise StaleRequest(f"Instance {history.id} has changed meanwhile; look at it first.")
            return self._done("abandon", f"Instance {history.id} was abandoned. Its committed rows stay.", reason)

    def recover(self, is_confirmed: bool) -> str:
        if not is_confirmed:
            raise InvalidJobParameters("Confirm that the JVM has ended: nothing in the repository can tell.")
        with self._acting("recover") as (query, history):
            if not needs_recovery(attempt := history.latest):
                raise JobNotRunning(f"Instance {history.id} has ended, so there is nothing to recover.")
            ending = ", end_time = %(now)s, exit_code = 'FAILED'"
            query("SELECT FROM {step} WHERE job_execution_id = %(id)s FOR NO KEY UPDATE", id=attempt.id)
            if history_of(query, history.id).latest.activity != self._seen:
                raise JobExecutionAlreadyRunning(
                    f"Instance {history.id} has changed since your page was loaded, so its JVM may be alive."
                )
            self._change(query, "{step}", attempt, _OPEN, Status.FAILED, ending)
            self._change(query, "{execution}", attempt, _OPEN, Status.FAILED, ending)
            return self._done("recover", f"Attempt {attempt.number} was closed as failed, and can be restarted.")

    def restart(self, note: str) -> str:
        with self._acting("restart", note := checked_note(note)) as (_, history):
            _refuse_unless_ended(history)
            outcome = f"The restart command was started, to follow attempt {history.latest.number}."
            for last in Action.objects.filter(instance=None, subject=self._subject, name="restart").order_by("-pk")[
                :20
            ]:
                if last.outcome.startswith("The restart command ended"):
                    break
                if last.outcome == outcome and (timezone.now() - last.at).total_seconds() < _STARTING_SECONDS:
                    raise StaleRequest(f"{last.actor} has just restarted it, and its JVM may still be starting.")
            process, log = self._start(restart_command(self._repository, history), history.latest)
            self._done("restart", outcome, note)
        threading.Thread(target=process.wait, name="batchadmin-reaper", daemon=True).start()
        deadline = time.monotonic() + _START_SECONDS
        while time.monotonic() < deadline:
            code = process.returncode
            with self._repository.session() as query:
                if history_of(query, history.id).latest.id != history.latest.id:
                    return f"Instance {history.id} was restarted."
            if code:  # with 0, it may have handed the work on
                problem = f"The restart command ended with code {code}, and began no attempt; its output is in {log}."
                actions.record(self._subject, "restart", self._actor, problem, refused=True)
                raise JobNotRestartable(problem)
            time.sleep(0.25)
        return f"{outcome} No attempt has begun yet; its output is in {log}."

    def _start(self, command: list[str], attempt: Attempt) -> tuple[subprocess.Popen[bytes], str]:
        path = conf.home() / "logs" / f"spring-{self._repository.name}-after-{attempt.id}.log"
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with path.open("ab") as log:
                process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
        except OSError as error:
            raise JobNotRestartable(f"The restart command could not be started: {error.strerror}.") from None
        return process, f"logs/{path.name}"


def _refuse_unless_ended(history: History) -> None:
    if needs_recovery(history.latest):
        raise JobExecutionAlreadyRunning(
            f"Instance {history.id} has not ended; stop it, or recover it if its JVM is gone."
        )
    if history.latest.status not in RESUMABLE:
        raise JobNotRestartable(f"Instance {history.id} is {history.latest.status.lower()}, which is final.")


def restart_command(repository: Repository, history: History) -> list[str]:
    """Each stored value stays within one argument, and never begins one."""
    if not repository.restart:
        raise JobNotRestartable(
            f"The repository {repository.name} has no restart command; an administrator can add one."
        )
    if any("{job}" in each for each in repository.restart) and not _ONE_WORD.fullmatch(history.job):
        raise JobNotRestartable(f"The job's name, {quoted(history.job)}, cannot be given on a command line.")
    values = {"{job}": history.job, "{instance}": str(history.id), "{execution}": str(history.latest.id)}
    command: list[str] = []
    for argument in repository.restart:
        if argument == "{parameters}":
            command += _parameter_arguments(history.latest)
        else:
            command.append(re.sub("|".join(map(re.escape, values)), lambda found: values[found[0]], argument))
    return command


def _parameter_arguments(attempt: Attempt) -> Iterator[str]:
    for name, kind, value, identifying in attempt.parameters:
        # Spring Batch would read it as another value, and so begin another instance and do the work again.
        is_mangled = not value or value != value.strip() or re.search(r'[,"\\\x00-\x1f]', value)
        if is_mangled or not _ONE_WORD.fullmatch(name) or not re.fullmatch(r"[\w.$]+", kind):
            raise JobNotRestartable(
                f"The parameter {quoted(name)} cannot be written as name=value,type; "
                "give the repository a restart command that takes {execution}."
            )
        yield f"{name}={value},{kind},{str(identifying).lower()}"
