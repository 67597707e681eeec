"""Instances and executions. A change of state needs the summary's lock, and keeps it in step."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import F, Max, Q
from django.utils import timezone

from batchadmin import conf, db, typed_json
from batchadmin.definition.job import RUN_ID, Job
from batchadmin.definition.parameter_types import describe, job_key, to_text
from batchadmin.errors import NoSuchInstance
from batchadmin.repository import actions, job_contexts, parameters, partitions, read_once, statuses
from batchadmin.repository.models import (
    ChildLink,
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
from batchadmin.repository.read_once import remembered, remembered_by_id
from batchadmin.repository.step_history import StepHistory, histories, history
from batchadmin.text import searchable, storable
from batchadmin.ways_forward import ListInstances

RESUME_LIMIT = 3

_SEARCHED_LENGTH = 10_000


def find(job: Job, identity: Mapping[str, Any]) -> InstanceSummary | None:
    return _with_name_and_key((job.name, job_key(identity)))


@remembered
def _with_name_and_key(name_and_key: tuple[str, str]) -> InstanceSummary | None:
    name, key = name_and_key
    return next(iter(InstanceSummary.objects.filter(instance__job_name=name, instance__job_key=key)), None)


def get(instance_id: int) -> InstanceSummary:
    summary = None
    if 0 < instance_id < 2**63:  # the database refuses to compare with a larger number
        summary = get_many([instance_id]).get(instance_id)
    if summary is None:
        raise NoSuchInstance(f"There is no instance {instance_id}.", [ListInstances(wording="{flag} shows their ids")])
    return summary


@remembered_by_id
def get_many(instance_ids: Collection[int]) -> dict[int, InstanceSummary]:
    return InstanceSummary.objects.in_bulk(instance_ids)


def step_history(instance_id: int) -> dict[str, StepHistory]:
    return step_histories([instance_id])[instance_id]


@remembered_by_id
def step_histories(instance_ids: Collection[int]) -> dict[int, dict[str, StepHistory]]:
    """Those that are to be shared come with their contexts, which a page shows."""
    return histories(instance_ids, with_contexts=read_once.is_active())


def of_execution(execution_id: int) -> JobInstance:
    return JobInstance.objects.get(executions=execution_id)


def running(lease_id: int | None = None) -> list[int]:
    """The instances that are running: all, or those under one lease."""
    summaries = InstanceSummary.objects.filter(status__in=RUNNING).order_by("pk")
    if lease_id:
        summaries = summaries.filter(lease_id=lease_id)
    return list(summaries.values_list("pk", flat=True))


def above(instance_ids: Sequence[int], job_names: Sequence[str]) -> list[int]:
    """The instances of these jobs that ran any of those as a child, or as a child's child."""
    links = ChildLink.objects.filter(
        instance__in=instance_ids, step__job_execution__job_instance__job_name__in=job_names
    )
    parents = list(links.values_list("step__job_execution__job_instance", flat=True).distinct())
    if not parents:
        return []
    return parents + above(parents, job_names)


def parents(instance_id: int) -> list[InstanceSummary]:
    return list(get_many(parent_ids([instance_id])[instance_id]).values())


@remembered_by_id
def parent_ids(instance_ids: Collection[int]) -> dict[int, list[int]]:
    """For each, the instances that have ever run it as a child. In order of id."""
    found: dict[int, list[int]] = {each: [] for each in instance_ids}
    for parent, child in _parents_and_children(Q(instance__in=instance_ids)):
        found[child].append(parent)
    return found


@remembered_by_id
def child_ids(instance_ids: Collection[int]) -> dict[int, list[int]]:
    """For each, the children that it has ever run. In order of id."""
    found: dict[int, list[int]] = {each: [] for each in instance_ids}
    for parent, child in _parents_and_children(Q(step__job_execution__job_instance__in=instance_ids)):
        found[parent].append(child)
    return found


def _parents_and_children(which: Q) -> list[tuple[int, int]]:
    return sorted(set(ChildLink.objects.filter(which).values_list("step__job_execution__job_instance", "instance")))


def descendants(instance_ids: Collection[int], step_names: Collection[str] | None = None) -> list[InstanceSummary]:
    """The children that all their steps, or those named, last ran, and all that are below those. In order of id."""
    children = {
        past.child
        for steps in step_histories(instance_ids).values()
        for name, past in steps.items()
        if past.child and (step_names is None or name in step_names)
    }
    if not children:
        return []
    found = {*get_many(children).values(), *descendants(children)}
    return sorted(found, key=lambda each: each.pk)


def below(instance_id: int) -> list[int]:
    """Every child that it has ever run, and theirs. Unlike `descendants`, it has those that were later replaced."""
    children = set(child_ids([instance_id])[instance_id])
    return sorted(children.union(*map(below, children)))


def was_begun_by(instance_id: int, parent_id: int) -> bool:
    first = JobExecution.objects.filter(job_instance=instance_id).order_by("pk").values("pk")[:1]
    return ChildLink.objects.filter(execution=first, step__job_execution__job_instance=parent_id).exists()


def lineage(instance_id: int) -> list[int]:
    """This instance, the one that it replaces as a correction, and so on back."""
    replaces = get(instance_id).replaces_id
    if not replaces:
        return [instance_id]
    return [instance_id, *lineage(replaces)]


def holding_turn(job_name: str) -> InstanceSummary | None:
    return InstanceSummary.objects.filter(turn=job_name).first()


def later_with_work(job_name: str, instance_id: int) -> InstanceSummary | None:
    """The first later instance that has done any work. A correction counts as launched when its original was."""
    place = lineage(instance_id)[-1]
    later = InstanceSummary.objects.filter(job_name=job_name, pk__gt=place, is_undone=False).order_by("pk")
    later = later.filter(Q(has_worked=True) | Q(status=Status.COMPLETED))
    for summary in later.iterator():
        if not summary.replaces_id or lineage(summary.pk)[-1] > place:
            return summary
    return None


def standing_correction(instance_id: int) -> InstanceSummary | None:
    """The newest."""
    corrections = standing_corrections(instance_id)
    return corrections[-1] if corrections else None


def standing_corrections(instance_id: int) -> list[InstanceSummary]:
    """The instances that have replaced this one, or one of its corrections, and have not been undone. Oldest first."""
    successors = standing_successors(instance_id)
    mends = Manifest.objects.filter(pk__in=[each.pk for each in successors], mends__isnull=False)
    only_adding = set(mends.values_list("pk", flat=True))
    return [each for each in successors if each.pk not in only_adding]


def standing_successors(instance_id: int) -> list[InstanceSummary]:
    """Its standing corrections, and the loads of mended rejects that build on it or on those."""
    successors: list[InstanceSummary] = []
    replaced = [instance_id]
    while replaced:
        replaced = [each for found in replacement_ids(replaced).values() for each in found]
        successors += [each for each in get_many(replaced).values() if not each.is_undone]
    return sorted(successors, key=lambda each: each.pk)


@remembered_by_id
def replacement_ids(instance_ids: Collection[int]) -> dict[int, list[int]]:
    """For each, the corrections that have replaced it directly, even if they have been undone."""
    found: dict[int, list[int]] = {each: [] for each in instance_ids}
    for replaced, correction in InstanceSummary.objects.filter(replaces__in=instance_ids).values_list("replaces", "pk"):
        found[replaced].append(correction)
    return found


def interrupted(job_name: str | None) -> list[InstanceSummary]:
    """The interrupted instances, without children, since their parents resume those."""
    found = InstanceSummary.objects.filter(status__in=RESUMABLE, interrupted=True, lease_id=F("last_execution"))
    if job_name:
        found = found.filter(job_name=job_name)
    return list(found.order_by("pk"))


def hold(summary: InstanceSummary) -> None:
    """Keeps unattended commands from resuming it."""
    InstanceSummary.objects.filter(pk=summary.pk).update(interrupted=False)


def correcting(job_name: str, manifest_id: str) -> list[int]:
    return list(InstanceSummary.objects.filter(job_name=job_name, corrects=manifest_id).values_list("pk", flat=True))


def next_run_id(job: Job) -> int:
    last: int = InstanceSummary.objects.filter(job_name=job.name).aggregate(last=Max("run_id", default=0))["last"]
    return last + 1


@contextmanager
def bookkeeping() -> Iterator[None]:
    """A short transaction that PostgreSQL ends if its process freezes, so that its locks pass on."""
    milliseconds = conf.lease_duration().total_seconds() * 1000
    with db.writing(settings={"idle_in_transaction_session_timeout": f"{milliseconds:.0f}"}):
        yield


def lock(instance_id: int) -> InstanceSummary:
    """Locks are always taken in this order: lease, summary, execution, steps."""
    return InstanceSummary.objects.select_for_update().get(pk=instance_id)


def lock_all(instance_ids: Iterable[int]) -> dict[int, InstanceSummary]:
    """In order of id, as launches and recovery take them. A child can be older than its parent."""
    return {each: lock(each) for each in sorted(instance_ids)}


@contextmanager
def locked(instance_id: int) -> Iterator[InstanceSummary]:
    with bookkeeping():
        yield lock(instance_id)


def create(job: Job, identity: Mapping[str, Any], manifest: Manifest | None) -> InstanceSummary:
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
        label=describe(identity),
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
    inherited = job_context(summary.last_execution_id).text if summary.attempts else typed_json.dumps({})
    JobExecutionContext.objects.create(job_execution=execution, **JobExecutionContext.columns(inherited))
    summary.last_execution = execution
    summary.lease_id = parent_lease or execution.pk
    summary.attempts += 1
    summary.step_names = job.step_names
    summary.error = ""
    summary.interrupted = False
    summary.turn = job.name if job.serial else None
    _make_findable(summary, (f"{name}={to_text(value)}" for name, value in {**identity, **options}.items()))
    _summarise(summary, Status.STARTING)
    return execution.pk


def _make_findable(summary: InstanceSummary, texts: Iterable[str]) -> None:
    """Past the limit, each text takes the place of the one before it, so that the latest is always found."""
    for text in map(searchable, texts):
        if text not in summary.search_text:
            summary.search_text = f"{summary.search_text[:_SEARCHED_LENGTH]} {text}"


@remembered
def job_context(execution_id: int) -> JobExecutionContext:
    return job_contexts.latest(execution_id)


def note_pause(summary: InstanceSummary, key: str) -> None:
    InstanceSummary.objects.filter(pk=summary.pk).update(pauses_taken=[*summary.pauses_taken, key])


def mark_started(summary: InstanceSummary, release: str) -> None:
    """A stop that was asked for while the worker was starting still stands."""
    status = Status.STOPPING if summary.status == Status.STOPPING else Status.STARTED
    _change(summary, status, start_time=timezone.now())
    ExecutionRelease.objects.create(execution_id=summary.last_execution_id, name=storable(release))


def note_step_names(summary: InstanceSummary, names: Sequence[str]) -> None:
    InstanceSummary.objects.filter(pk=summary.pk).update(step_names=names)


def last_release(instance_id: int) -> str | None:
    """The release that ran the last attempt to have recorded one."""
    releases = ExecutionRelease.objects.filter(execution__job_instance=instance_id)
    return releases.order_by("pk").values_list("name", flat=True).last()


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


def stop_was_asked(execution_ids: Sequence[int]) -> bool:
    return any(db.exists(JobExecution, pk=each, status=Status.STOPPING) for each in set(execution_ids))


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
        summary.error = f"{record['place']}: {record['reason']}".replace("r", "R", 1)  # "Record 3: ..."
    else:
        summary.error = message
    return message


def _add_up(summary: InstanceSummary) -> None:
    """Brings the summary's counts and seconds up to date with its steps and children."""
    steps = history(summary.pk).values()
    children = list(InstanceSummary.objects.filter(pk__in=[step.child for step in steps if step.child]))
    _make_findable(summary, (step.last.exit_message or "" for step in steps))

    records = [step.totals.read for step in steps] + [child.records for child in children]
    summary.records = max(records, default=0)
    summary.rejected = sum(step.totals.rejected for step in steps) + sum(child.rejected for child in children)
    ran_a_task = any(step.totals.commits for step in steps if step.last.checkpoint.kind == "TaskStep")  # it may write
    if summary.records or ran_a_task or any(child.has_worked for child in children):
        summary.has_worked = True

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
