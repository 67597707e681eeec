"""Changes instances and executions. Each change needs the summary's lock, and keeps the summary in step."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import F
from django.utils import timezone
from django.utils.text import capfirst

from batchadmin import db, typed_json
from batchadmin.definition.job import RUN_ID, Job
from batchadmin.definition.parameter_types import job_key, to_text
from batchadmin.repository import (
    actions,
    instances,
    job_contexts,
    parameters,
    partitions,
    preparations,
    statuses,
    step_history,
)
from batchadmin.repository.models import (
    ExecutionRelease,
    Failure,
    InstanceSummary,
    JobExecution,
    JobExecutionContext,
    JobInstance,
    Manifest,
    Status,
    StepExecution,
)
from batchadmin.repository.models.spring import RESUMABLE, RUNNING, TEXT_LENGTH
from batchadmin.text import searchable, storable

_SEARCHED_LENGTH = 10_000


def let_resume(summary: InstanceSummary) -> None:
    """Unattended commands may then resume it."""
    InstanceSummary.objects.filter(pk=summary.pk).update(interrupted=True)


def hold(summary: InstanceSummary) -> None:
    """Keeps unattended commands from resuming it."""
    InstanceSummary.objects.filter(pk=summary.pk).update(interrupted=False)


def lock(instance_id: int) -> InstanceSummary:
    """Locks are always taken in this order: lease, summary, execution, steps."""
    return InstanceSummary.objects.select_for_update().get(pk=instance_id)


def lock_all(instance_ids: Iterable[int]) -> dict[int, InstanceSummary]:
    """In order of id, as launches and recovery take them. A child can be older than its parent."""
    return {each: lock(each) for each in sorted(instance_ids)}


@contextmanager
def locked(instance_id: int) -> Iterator[InstanceSummary]:
    with db.writing():
        yield lock(instance_id)


def create(job: Job, identity: Mapping[str, Any], manifest: Manifest | None, team: str) -> InstanceSummary:
    """Raises IntegrityError if the instance exists. `add_execution` saves the summary."""
    instance = JobInstance.objects.create(job_name=job.name, job_key=job_key(identity))
    if manifest:
        manifest.instance = instance
        Manifest.objects.bulk_create([manifest])
    run_id = identity.get(RUN_ID)
    return InstanceSummary(
        search_text=searchable(f"{job.name} {manifest.sha256 if manifest else ''}"),
        instance=instance,
        job_name=job.name,
        team=team,
        label=job.label_of(identity),
        run_id=run_id if type(run_id) is int else None,
        attempts=0,
    )


def add_execution(
    summary: InstanceSummary,
    job: Job,
    identity: Mapping[str, Any],
    options: Mapping[str, Any],
    parent_lease: int | None,
) -> int:
    statuses.EXECUTION.check(summary.status if summary.attempts else statuses.NEW, Status.STARTING)
    now = timezone.now()
    execution = JobExecution.objects.create(
        job_instance_id=summary.pk, status=Status.STARTING, exit_code="UNKNOWN", create_time=now, last_updated=now
    )
    parameters.save(execution.pk, identity, options)
    inherited = instances.job_context(summary.last_execution_id).text if summary.attempts else typed_json.dumps({})
    JobExecutionContext.objects.create(job_execution=execution, **JobExecutionContext.columns(inherited))
    summary.last_execution = execution
    summary.lease_id = parent_lease or execution.pk
    summary.attempts += 1
    summary.step_names = job.step_names
    summary.error = ""
    summary.interrupted = False
    summary.turn = job.name if job.is_serial else None
    _make_findable(summary, (f"{name}={to_text(value)}" for name, value in {**identity, **options}.items()))
    _summarise(summary, Status.STARTING)
    return execution.pk


def _make_findable(summary: InstanceSummary, texts: Iterable[str]) -> None:
    """Past the limit, each text takes the place of the one before it, so that the latest is always found."""
    for text in map(searchable, texts):
        if text not in summary.search_text:
            summary.search_text = f"{summary.search_text[:_SEARCHED_LENGTH]} {text}"


def note_pause(summary: InstanceSummary, key: str) -> None:
    InstanceSummary.objects.filter(pk=summary.pk).update(pauses_taken=[*summary.pauses_taken, key])


def mark_started(summary: InstanceSummary, release: str) -> None:
    """A stop that was asked for while the worker was starting still stands."""
    status = Status.STOPPING if summary.status == Status.STOPPING else Status.STARTED
    _change(summary, status, start_time=timezone.now())
    ExecutionRelease.objects.create(execution_id=summary.last_execution_id, name=storable(release))


def note_step_names(summary: InstanceSummary, names: Sequence[str]) -> None:
    InstanceSummary.objects.filter(pk=summary.pk).update(step_names=names)


def mark_stopping(summary: InstanceSummary) -> None:
    _change(summary, Status.STOPPING)


def abandon(summary: InstanceSummary, actor: actions.Actor, reason: str, remark: str = "") -> None:
    _change(summary, Status.ABANDONED)
    actions.record(summary, "abandon", actor, f"Committed rows stay. {remark}".strip(), reason)


def supersede(summary: InstanceSummary, successor: InstanceSummary, actor: actions.Actor) -> None:
    statuses.EXECUTION.check(summary.status, Status.ABANDONED)
    summary.superseded_by_id = successor.pk
    abandon(summary, actor, f"Superseded by the correction {successor}, instance {successor.pk}.")


def begin_undo(summary: InstanceSummary, undo: InstanceSummary, actor: actions.Actor, reason: str) -> None:
    """From here on it can be neither restarted nor corrected."""
    if summary.status in RESUMABLE:
        _change(summary, Status.ABANDONED)
    summary.undo_id = undo.pk
    _summarise(summary, Status(summary.status))
    actions.record(summary, "undo", actor, f"Instance {undo.pk} began to take its rows back.", reason)


def mark_undone(summary: InstanceSummary) -> None:
    summary.is_undone = True
    _summarise(summary, Status(summary.status))


def call_off_undo(undo: InstanceSummary) -> None:
    InstanceSummary.objects.filter(undo=undo.pk, is_undone=False).update(undo=None)


def close(
    summary: InstanceSummary,
    status: Status,
    failure: Failure | None = None,
    exit_code: str | None = None,
    *,
    interrupted: bool = False,
) -> None:
    """Ends the last execution, and with it any step that is still open. Checkpoints stay as committed."""
    statuses.EXECUTION.check(summary.status, status)
    steps = StepExecution.objects.filter(job_execution_id=summary.last_execution_id)
    open_steps = steps.filter(status__in=RUNNING)
    partitions.fence_out(open_steps.values_list("pk", flat=True))
    job_contexts.keep_last_version(summary.last_execution_id)
    ending = {"end_time": timezone.now(), "exit_code": exit_code or status.value, "exit_message": ""}
    if failure:
        if failure.failed_step_id is None:  # a lost worker names no step, but may have been running a child
            failure.failed_step_id = open_steps.filter(child_link__isnull=False).values_list("pk", flat=True).first()
        ending["exit_message"] = _record_failure(summary, failure)
    if ending["exit_code"] == Status.COMPLETED and not steps.exists():
        ending["exit_code"] = "NOOP"
    _add_up(summary)
    _make_findable(summary, [summary.error])  # as lists show it
    summary.turn = None
    summary.interrupted = interrupted and summary.status != Status.STOPPING  # a person's stop must hold
    _change(summary, status, **ending)
    open_steps.filter(status__in=statuses.STEP.leading_to(status)).update(
        status=status, version=F("version") + 1, last_updated=timezone.now(), **ending
    )


def _record_failure(summary: InstanceSummary, failure: Failure) -> str:
    """Returns the execution's exit message."""
    failure.execution_id = summary.last_execution_id
    Failure.objects.bulk_create([failure])
    message = str(failure)[:TEXT_LENGTH]
    _make_findable(summary, [message])
    if failure.blame:  # lists have room for one line, so they show the first record at fault
        record = failure.blame["records"][0]
        summary.error = f"{capfirst(record['place'])}: {record['reason']}"
    else:
        summary.error = message
    return message


def _add_up(summary: InstanceSummary) -> None:
    """Brings the summary's counts and seconds up to date with its steps and children."""
    steps = step_history.history(summary.pk).values()
    children = list(InstanceSummary.objects.filter(pk__in=[step.child for step in steps if step.child]))
    _make_findable(summary, (step.last.exit_message or "" for step in steps))

    records = [step.totals.read for step in steps] + [child.records for child in children]
    summary.records = max(records, default=0)
    summary.rejected = sum(step.totals.rejected for step in steps) + sum(child.rejected for child in children)
    ran_a_task = any(step.totals.commits for step in steps if step.last.checkpoint.kind == "TaskStep")  # it may write
    if summary.records or ran_a_task or any(child.has_worked for child in children):
        summary.has_worked = True
    elif not summary.has_worked:  # a sync or a correction removes rows before it loads any
        summary.has_worked = preparations.exists_for(summary.pk)

    # Time counts up to the last commit, so that a lost worker's silence is left out.
    this_attempt = [step.last for step in steps if step.last.job_execution_id == summary.last_execution_id]
    if this_attempt:
        began = min(row.create_time for row in this_attempt)
        ended = max(row.last_updated or row.create_time for row in this_attempt)
        summary.seconds += (ended - began).total_seconds()


def _change(summary: InstanceSummary, status: Status, **columns: Any) -> None:
    statuses.EXECUTION.check(summary.status, status)
    JobExecution.objects.filter(pk=summary.last_execution_id).update(
        status=status, version=F("version") + 1, last_updated=timezone.now(), **columns
    )
    _summarise(summary, status)


def _summarise(summary: InstanceSummary, status: Status) -> None:
    summary.status = status
    summary.updated_at = timezone.now()
    summary.save(using=DEFAULT_DB_ALIAS)
