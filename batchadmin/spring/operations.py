"""Stop, abandon, recover and restart, done so that a JVM notices them and can carry on."""

import os
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product

from django.utils import timezone

from batchadmin import conf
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
from batchadmin.operations.forms import checked_note, checked_reason
from batchadmin.repository import actions, permitted
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Action, Status
from batchadmin.repository.models.spring import RESUMABLE
from batchadmin.spring import releases
from batchadmin.spring.histories import ENDED, Attempt, History, checkpoint_digest, histories
from batchadmin.spring.repositories import Repository, Session
from batchadmin.teams import Right
from batchadmin.text import MAX_ID, quoted

_IS_OPEN = "coalesce(status, '') <> ALL(%(ended)s)"
_IS_STOPPABLE = "status IN ('STARTING', 'STARTED')"
_IS_RESUMABLE = "status IN ('FAILED', 'STOPPED')"
# An attempt ends when it last worked, however much later an operator closes it.
_ENDING = ", end_time = coalesce(end_time, %(worked_until)s)"
# The audit log has no field that tells this entry from other refusals, so these stored words must not change.
_COMMAND_FAILED = "The restart command ended"
_BY_ID = "ask an administrator for a restart command that takes {execution}."
_OUR_VARIABLES = ("BATCHADMIN_", "DJANGO_", "DATABASE_URL")  # these may hold secrets, so the command does not get them
_START_SECONDS = 15
_STARTING_SECONDS = 120  # for this long after a restart, a second one is refused
_ONE_WORD = re.compile(r"\w[\w.-]*")


def history_of(query: Session, instance_id: int) -> History:
    found = histories(query, [instance_id]) if 0 < instance_id <= MAX_ID else {}
    if not found:
        raise NoSuchInstance(f"The repository {query.repository.name} has no instance {instance_id} that has run.")
    history = found[instance_id]
    history.checkpoints = checkpoint_digest(query, history)
    return history


def subject(repository: Repository, history: History) -> str:
    return f"{actions.spring_subject(repository.name)}{history.job} instance {history.id}"


def actions_on(repository: Repository, history: History, limit: int) -> list[Action]:
    """Newest first."""
    return list(Action.objects.filter(instance=None, subject=subject(repository, history)).order_by("-pk")[:limit])


class Operator:
    """`seen` is the activity of the attempt that the operator was looking at."""

    def __init__(self, repository: Repository, instance_id: int, actor: Actor, seen: str) -> None:
        self._repository = repository
        self._instance_id = instance_id
        self._actor = actor
        self._seen = seen

    @contextmanager
    def _acting(self, name: str, reason: str = "") -> Iterator[tuple[Session, History]]:
        """The instance's row is locked, which makes two operators take turns, and holds up no JVM."""
        permitted.require(Right.OPERATE, self._repository.team)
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
            actions.record(
                self._subject, name, self._actor, str(refusal), reason, refused=True, team=self._repository.team
            )
            raise

    def _done(self, name: str, outcome: str, reason: str = "") -> str:
        actions.record(self._subject, name, self._actor, outcome, reason, team=self._repository.team)
        return outcome

    def _change(self, query: Session, table: str, attempt: Attempt, where: str, status: str, more: str = "") -> bool:
        # Spring Batch looks at a status only when the version has moved.
        changes = "version = coalesce(version, 0) + 1, last_updated = %(now)s, status = %(status)s" + more
        statement = f"UPDATE {table} SET {changes} WHERE job_execution_id = %(id)s AND {where} RETURNING version"
        naive = self._repository.naive
        times = {"now": naive(timezone.now()), "worked_until": naive(attempt.worked_until)}
        return bool(query(statement, status=str(status), id=attempt.id, ended=ENDED, **times))

    def stop(self) -> str:
        with self._acting("stop") as (query, history):
            if not self._change(query, "{execution}", history.latest, _IS_STOPPABLE, Status.STOPPING):
                raise JobNotRunning(f"Instance {history.id} is not running, or has been asked to stop already.")
            when = "its current chunk has committed"
            if release := releases.with_faulty_chunks(query, history.latest):
                when = f"its current step has ended, since Spring Batch {release} does not stop between chunks"
            return self._done("stop", f"Attempt {history.latest.number} will stop when {when}.")

    def abandon(self, reason: str) -> str:
        reason = checked_reason(reason)
        with self._acting("abandon", reason) as (query, history):
            _refuse_unless_ended(history)
            if not self._change(query, "{execution}", history.latest, _IS_RESUMABLE, Status.ABANDONED, _ENDING):
                raise StaleRequest(f"Instance {history.id} has changed meanwhile; look at it first.")
            return self._done("abandon", f"Instance {history.id} was abandoned. Its committed rows stay.", reason)

    def recover(self, *, is_confirmed: bool) -> str:
        if not is_confirmed:
            raise InvalidJobParameters(
                "Confirm that the JVM has ended, because the repository does not show whether it has."
            )
        with self._acting("recover") as (query, history):
            attempts = history.open_attempts
            if not attempts:
                raise JobNotRunning(f"Instance {history.id} has ended, so there is nothing to recover.")
            ids = [each.id for each in attempts]
            query("SELECT FROM {step} WHERE job_execution_id = ANY(%(ids)s) FOR NO KEY UPDATE", ids=ids)
            if history_of(query, history.id).activity != self._seen:
                raise JobExecutionAlreadyRunning(
                    f"Instance {history.id} has changed since your page was loaded, so its JVM may be alive."
                )
            for attempt, table in product(attempts, ["{step}", "{execution}"]):
                self._change(query, table, attempt, _IS_OPEN, Status.FAILED, _ENDING + ", exit_code = 'FAILED'")
            numbers = " and ".join(str(each.number) for each in attempts)
            return self._done("recover", f"Attempt {numbers} was closed as failed, so that it can be restarted.")

    def restart(self, note: str) -> str:
        note = checked_note(note)
        with self._acting("restart", note) as (query, history):
            _refuse_unless_ended(history)
            newest = _newest_instance(query, history.job)
            outcome = f"The restart command was started, to follow attempt {history.latest.number}."
            restarts = Action.objects.filter(instance=None, subject=self._subject, name="restart").order_by("-pk")
            for last in restarts[:20]:
                if last.outcome.startswith(_COMMAND_FAILED):
                    break
                if last.outcome == outcome and (timezone.now() - last.at).total_seconds() < _STARTING_SECONDS:
                    raise StaleRequest(f"{last.actor} has just restarted it, and its JVM may still be starting.")
            process, log = self._start(restart_command(query, history), history.latest)
            self._done("restart", outcome, note)
        threading.Thread(target=process.wait, name="batchadmin-reaper", daemon=True).start()
        return self._await_attempt(process, history, newest, log) or f"{outcome} No attempt has begun yet; see {log}."

    def _await_attempt(self, process: subprocess.Popen[bytes], history: History, newest: int, log: str) -> str | None:
        deadline = time.monotonic() + _START_SECONDS
        while True:
            code = process.returncode
            with self._repository.session() as query:
                if history_of(query, history.id).latest.id != history.latest.id:
                    return f"Instance {history.id} was restarted."
                other = _newest_instance(query, history.job)
            is_late = time.monotonic() > deadline
            if other != newest and (is_late or code is not None):
                problem = (
                    f"Instance {other} has begun instead. If the restart command began it, stop it: it repeats work."
                )
            elif code:  # with 0, it may have handed the work on
                problem = f"{_COMMAND_FAILED} with code {code}, and began no attempt; see {log}."
            elif is_late:
                return None
            else:
                time.sleep(0.25)
                continue
            actions.record(self._subject, "restart", self._actor, problem, refused=True, team=self._repository.team)
            raise JobNotRestartable(problem)

    def _start(self, command: list[str], attempt: Attempt) -> tuple[subprocess.Popen[bytes], str]:
        path = conf.log_folder() / f"spring-{self._repository.name}-after-{attempt.id}.log"
        environment = {name: value for name, value in os.environ.items() if not name.startswith(_OUR_VARIABLES)}
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with path.open("ab") as log:
                process = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment, start_new_session=True
                )
        except OSError as error:
            raise JobNotRestartable(f"The restart command could not be started: {error.strerror}.") from None
        return process, f"logs/{path.name}"


def _refuse_unless_ended(history: History) -> None:
    if history.open_attempts:
        raise JobExecutionAlreadyRunning(
            f"Instance {history.id} has not ended; stop it, or recover it if its JVM is gone."
        )
    if history.latest.status not in RESUMABLE:
        raise JobNotRestartable(f"Instance {history.id} is {history.latest.status.lower()}, which is final.")


def _newest_instance(query: Session, job: str) -> int:
    return int(query("SELECT max(job_instance_id) FROM {instance} WHERE job_name = %(job)s", job=job)[0][0])


def restart_command(query: Session, history: History) -> list[str]:
    """Each stored value stays within one argument, and never begins one."""
    repository = query.repository
    releases.refuse_if_migrated(history)
    releases.refuse_if_chunk_is_lost(query, history.latest)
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
            _refuse_another_identity(query, history.latest)
            command += _parameter_arguments(history.latest)
        else:
            command.append(re.sub("|".join(map(re.escape, values)), lambda found: values[found[0]], argument))
    return command


def _refuse_another_identity(query: Session, attempt: Attempt) -> None:
    """Where Spring Batch 6 would take the same parameters for a new instance, and do the work again."""
    repository = query.repository
    is_6 = query(
        "SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace"
        " WHERE nspname = %(schema)s AND relname = %(name)s",
        schema=repository.schema,
        name=f"{repository.table_prefix.lower()}job_instance_seq",
    )
    is_older = releases.release_of(query, attempt).startswith("5.")
    if is_6 and (is_older or any(each.name == "run.id" for each in attempt.parameters)):
        cause = "It ran under Spring Batch 5" if is_older else "Its job has an incrementer"
        raise JobNotRestartable(f"{cause}, so Spring Batch 6 would begin a new instance from its parameters; {_BY_ID}")


def _parameter_arguments(attempt: Attempt) -> Iterator[str]:
    for name, kind, value, identifying in attempt.parameters:
        # Spring Batch would read it as another value, and so begin another instance and do the work again.
        is_mangled = not value or value != value.strip() or re.search(r'[,"\\\x00-\x1f]', value)
        if is_mangled or not _ONE_WORD.fullmatch(name) or not re.fullmatch(r"[\w.$]+", kind):
            raise JobNotRestartable(f"The parameter {quoted(name)} cannot be written as name=value,type; {_BY_ID}")
        yield f"{name}={value},{kind},{str(identifying).lower()}"
