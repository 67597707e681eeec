"""What a purge may remove of finished instances.

What launches and corrections read stays: the last execution with its parameters and context, links to children,
outside calls, the names and digests of outputs, and the keys of rows that manifests share.
"""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any

from django.db import DEFAULT_DB_ALIAS
from django.db.models import Exists, Model, OuterRef, Q, QuerySet

from batchadmin import db
from batchadmin.definition.parameters import KEPT, kept_copy_of
from batchadmin.repository import alerts, external_calls
from batchadmin.repository.models import (
    Alert,
    Amendment,
    Checkpoint,
    ChildLink,
    Delivery,
    DraftPiece,
    ExecutionRelease,
    Failure,
    InstanceSummary,
    Intent,
    JobExecution,
    JobExecutionContext,
    JobExecutionParameter,
    LedgerPage,
    Manifest,
    Output,
    Partition,
    Preparation,
    Reject,
    RunLog,
    Slot,
    Status,
    StepExecution,
    StepExecutionContext,
)
from batchadmin.repository.models.spring import FINISHED

HISTORY = "history"
LOGS = "logs"
REJECTS = "rejects"
INPUTS = "inputs"
KINDS = (HISTORY, LOGS, REJECTS, INPUTS)


_OF_STEP = "step__job_execution__job_instance__in"
_INSTANCES_AT_ONCE = 100
_ROWS_AT_ONCE = 500


def finished_before(cutoff: datetime) -> Iterator[list[InstanceSummary]]:
    """Yields old instances in small batches, without those that an earlier purge has finished."""
    old = InstanceSummary.objects.filter(status__in=FINISHED, updated_at__lt=cutoff, purge_ended=False)
    old = old.only("job_name", "updated_at", "purged", "kept_facts", "is_undone").order_by("pk")
    after = 0
    while batch := list(old.filter(pk__gt=after)[:_INSTANCES_AT_ONCE]):
        after = batch[-1].pk
        yield batch


def count_unfinished_before(cutoff: datetime) -> int:
    return InstanceSummary.objects.filter(updated_at__lt=cutoff).exclude(status__in=FINISHED).count()


def still_needed() -> set[int]:
    """Unfinished instances, their children and what they correct, and those with a call that is not accounted for."""
    needed = set(InstanceSummary.objects.exclude(status__in=FINISHED).values_list("pk", flat=True))
    needed |= set(InstanceSummary.objects.filter(undo__isnull=False, is_undone=False).values_list("pk", flat=True))
    needed |= set(external_calls.unrecorded().values_list("instance", flat=True))
    waiting = list(needed)
    while waiting:
        some = waiting[:_ROWS_AT_ONCE]
        waiting = waiting[_ROWS_AT_ONCE:]
        chained = InstanceSummary.objects.filter(Q(pk__in=some) | Q(replaces__in=some)).values_list("pk", "replaces")
        children = ChildLink.objects.filter(**{_OF_STEP: some}).values_list("instance", flat=True)
        found = {*children, *(each for pair in chained for each in pair if each)} - needed
        needed |= found
        waiting += found
    return needed


def last_used(summaries: Sequence[InstanceSummary]) -> dict[int, datetime]:
    """When each instance, or any parent that ran it, last changed."""
    found = {each.pk: each.updated_at for each in summaries}
    links = ChildLink.objects.filter(instance__in=list(found)).values_list(
        "instance", "step__job_execution__job_instance"
    )
    pairs = set(links)
    if pairs:
        parents = InstanceSummary.objects.filter(pk__in={parent for _, parent in pairs}).only("updated_at")
        parents_last_used = last_used(list(parents))
        for child, parent in pairs:
            found[child] = max(found[child], parents_last_used[parent])
    return found


def mark(summaries: Sequence[InstanceSummary], kinds: Collection[str]) -> None:
    """Call it before anything is removed, so that no page shows what is left as if it were complete."""
    for before in {tuple(each.purged) for each in summaries}:
        ids = [each.pk for each in summaries if tuple(each.purged) == before]
        with db.writing(patient=True):
            InstanceSummary.objects.filter(pk__in=ids).update(
                purged=[each for each in KINDS if each in {*before, *kinds}]
            )


def save_kept_facts(summaries: Sequence[InstanceSummary]) -> None:
    """Call it before `mark`, after which they are trusted."""
    with db.writing(patient=True):
        InstanceSummary.objects.bulk_update(summaries, ["kept_facts"])


def mark_ended(instance_ids: Sequence[int]) -> None:
    """Marks instances as fully purged, except those that still have an alert, which a later purge must remove."""
    with_alerts = Alert.objects.filter(instance__in=instance_ids).values("instance")
    with db.writing(patient=True):
        InstanceSummary.objects.filter(pk__in=instance_ids).exclude(pk__in=with_alerts).update(purge_ended=True)


def removable(ids: Sequence[int], kinds: Collection[str], key_steps: Collection[int]) -> dict[str, QuerySet[Any]]:
    """The rows to remove, by name, in an order that their foreign keys allow."""
    found: dict[str, QuerySet[Any]] = {}
    if LOGS in kinds:
        found["logs"] = RunLog.objects.filter(execution__job_instance__in=ids)
    if REJECTS in kinds:
        found["rejects"] = Reject.objects.filter(**{_OF_STEP: ids})
    if HISTORY not in kinds:
        return found
    found |= {
        "ledger pages": LedgerPage.objects.filter(**{_OF_STEP: ids}).exclude(step__in=key_steps),
        "amendments": Amendment.objects.filter(**{_OF_STEP: ids}).exclude(
            step__in=key_steps, kind__in=Amendment.GIVING_UP
        ),
        "pieces of unpublished exports": DraftPiece.objects.filter(**{_OF_STEP: ids}),
        "tracebacks": Failure.objects.filter(execution__job_instance__in=ids),
        "alerts": _alerts_dealt_with().filter(instance__in=ids),
    }
    # Logs and rejects make sense only with all the attempts and steps that they belong to.
    if LOGS not in kinds:
        return found
    executions = JobExecution.objects.filter(job_instance__in=ids)
    if REJECTS not in kinds:
        with_rejects = Reject.objects.filter(step__job_execution__job_instance=OuterRef("job_instance"))
        mends = Manifest.objects.filter(pk__in=ids, mends__isnull=False)  # their steps say which rejects are mended
        executions = executions.exclude(Exists(with_rejects)).exclude(job_instance__in=mends.values("pk"))
    steps = StepExecution.objects.filter(job_execution__in=executions)
    is_held = Exists(Intent.objects.filter(step=OuterRef("pk"))) | Q(child_link__isnull=False)
    with_keys = StepExecution.objects.filter(pk__in=key_steps).values("job_execution__job_instance")
    is_held |= Q(job_execution__job_instance__in=with_keys)
    executions = executions.exclude(pk__in=steps.filter(is_held).values("job_execution"))
    last = InstanceSummary.objects.filter(pk__in=ids).values("last_execution")
    return found | {"step executions": steps.exclude(is_held), "executions": executions.exclude(pk__in=last)}


def _alerts_dealt_with() -> QuerySet[Alert]:
    return Alert.objects.exclude(pk__in=alerts.outstanding().values("alert"))


def alerts_without_an_instance(cutoff: datetime) -> QuerySet[Alert]:
    """If an incident still lasts, such as an overdue job, it then gets a new alert."""
    return _alerts_dealt_with().filter(instance=None, at__lt=cutoff)


def slots_without_an_instance(cutoff: datetime, scheduled_jobs: Collection[str]) -> QuerySet[Slot]:
    """Those that were left out, and those that nobody can run or skip because their job has lost its schedule.

    A slot that was launched or skipped stays, because only its row keeps a backfill or the scheduler from running it.
    """
    old = Slot.objects.filter(opened_at__lt=cutoff).exclude(state__in=[Slot.State.LAUNCHED, Slot.State.SKIPPED])
    return old.filter(Q(state=Slot.State.LEFT_OUT) | ~Q(job_name__in=scheduled_jobs))


def remove_slots(slots: QuerySet[Slot]) -> int:
    """The deletion repeats their conditions, since someone may launch or skip one meanwhile."""
    removed = 0
    while ids := list(slots.values_list("pk", flat=True)[:_ROWS_AT_ONCE]):
        with db.writing(patient=True):
            removed += slots.filter(pk__in=ids)._raw_delete(DEFAULT_DB_ALIAS)
    return removed


_PARTS: dict[type[Model], list[tuple[type[Model], str]]] = {
    Alert: [(Delivery, "alert")],
    StepExecution: [
        (Partition, "step"),
        (Preparation, "step"),
        (Checkpoint, "step"),
        (StepExecutionContext, "step_execution"),
    ],
    JobExecution: [
        (JobExecutionParameter, "job_execution"),
        (JobExecutionContext, "job_execution"),
        (ExecutionRelease, "execution"),
    ],
}


def remove(rows: QuerySet[Any]) -> int:
    """Deletes in short transactions, and newest first, since a partition refers to its step."""
    removed = 0
    while ids := list(rows.order_by("-pk").values_list("pk", flat=True)[:_ROWS_AT_ONCE]):
        with db.writing(patient=True):
            if rows.model is JobExecution:
                ChildLink.objects.filter(execution__in=ids).update(execution=None)
            for part, owner in [*_PARTS.get(rows.model, ()), (rows.model, "pk")]:
                part._base_manager.filter(**{f"{owner}__in": ids})._raw_delete(DEFAULT_DB_ALIAS)
        removed += len(ids)
    return removed


def empty_archive(key_steps: Collection[int]) -> None:
    """Of the rows that these steps gave up, only the keys stay."""
    with_values = Amendment.objects.filter(step__in=key_steps).exclude(before="")
    while ids := list(with_values.values_list("pk", flat=True)[:_ROWS_AT_ONCE]):
        with db.writing(patient=True):
            Amendment.objects.filter(pk__in=ids).update(before="")


def empty_partition_logs(ids: Sequence[int]) -> None:
    with db.writing(patient=True):
        Partition.objects.filter(**{_OF_STEP: ids}).update(log=[])


def kept_inputs(instances: Collection[int] | QuerySet[Any]) -> set[str]:
    """With their attachments, since an input and an attachment that have the same bytes share one copy."""
    pinned = Manifest.objects.filter(pk__in=instances).values_list("kept", flat=True)
    given = JobExecutionParameter.objects.filter(
        job_execution__job_instance__in=instances, parameter_value__startswith=KEPT
    )
    attached = Output.objects.filter(instance__in=instances, location__startswith=KEPT)
    found = {
        *pinned.exclude(kept=""),
        *given.values_list("parameter_value", flat=True),
        *attached.values_list("location", flat=True),
    }
    return {kept_copy_of(each or "") for each in found} - {""}


def inputs_in_use(cutoff: datetime, needed: Collection[int]) -> set[str]:
    """The kept copies that a recent or needed instance uses. An old instance with the same bytes shares the copy."""
    ids = list(needed)
    young = InstanceSummary.objects.filter(updated_at__gte=cutoff).values("pk")
    children = ChildLink.objects.filter(**{_OF_STEP: young}).values("instance")
    in_use = kept_inputs(young) | kept_inputs(children)
    for start in range(0, len(ids), _ROWS_AT_ONCE):
        in_use |= kept_inputs(ids[start : start + _ROWS_AT_ONCE])
    return in_use


def inputs_not_yet_purged() -> set[str]:
    """A purged instance's last parameters still name its upload, which says nothing of a later one with those bytes."""
    return kept_inputs(InstanceSummary.objects.filter(purge_ended=False).values("pk"))


def has_kept_inputs() -> bool:
    attached = Output.objects.filter(location__startswith=KEPT)
    return Manifest.objects.exclude(kept="").exists() or attached.exists()


def outputs_of_unfinished_steps(ids: Collection[int]) -> list[Any]:
    unfinished = Checkpoint.objects.filter(**{_OF_STEP: ids}).exclude(step__status=Status.COMPLETED)
    return list(unfinished.filter(output__isnull=False).values_list("output", flat=True))


def is_of_unfinished_instance(execution_id: int) -> bool:
    instance = JobExecution.objects.filter(pk=execution_id).values("job_instance")
    return InstanceSummary.objects.filter(pk__in=instance).exclude(status__in=FINISHED).exists()


def forget_input(source: str) -> None:
    with db.writing(patient=True):
        Manifest.objects.filter(sha256=source.removeprefix(KEPT)[:64], kept=source).update(kept="")
