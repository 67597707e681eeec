"""What became of single records: as lists to download, and by key."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from operator import attrgetter
from typing import Any

from django.db.models import Q, QuerySet

from batchadmin.definition.undo import UNDO_JOB
from batchadmin.engine.stored_rows.descriptions import describe_change
from batchadmin.errors import Purged
from batchadmin.items.files.writer import csv_text
from batchadmin.items.tables.keyset import KeyedRows
from batchadmin.repository import instances, ledger, manifests, relatives, step_history, visible
from batchadmin.repository.mends import Mending
from batchadmin.repository.models import Amendment, InstanceSummary, JobExecution, Reject, StepExecution
from batchadmin.repository.purging import HISTORY, REJECTS
from batchadmin.text import storable

MAX_FOUND = 200

_PAGE = 2000


@dataclass(slots=True)
class RecordOutcome:
    job: str
    instance: int
    manifest: str | None
    step: str
    attempt: int
    record: int | None = None
    line: int | None = None
    key: str | None = None
    outcome: str = ""
    reason: str = ""
    text: str = ""
    before: str = ""
    after: str = ""
    table: str = ""  # for an undo
    undone_by: int | None = None
    mended_by: int | None = None  # the instance that has since loaded a rejected record


def _step_info(step_id: int) -> RecordOutcome:
    """The fields that all the records of one step execution share."""
    step = StepExecution.objects.select_related("job_execution__job_instance").get(pk=step_id)
    instance = step.job_execution.job_instance
    attempt = JobExecution.objects.filter(job_instance=instance, pk__lte=step.job_execution_id).count()
    manifest = manifests.light().filter(pk=instance.pk).first()
    summary = instances.get(instance.pk)
    return RecordOutcome(
        instance.job_name,
        instance.pk,
        manifest.manifest_id if manifest else None,
        step.step_name,
        attempt,
        undone_by=summary.undo_id if summary.is_undone else None,
    )


def _from_ledger(step: RecordOutcome, entry: ledger.Entry, index: int) -> RecordOutcome:
    line = entry.lines[index] if entry.lines else None
    key = entry.keys[index] if entry.keys else None
    outcome = ledger.OUTCOME_NAMES[entry.outcomes[index]]
    return RecordOutcome(
        step.job,
        step.instance,
        step.manifest,
        step.step,
        step.attempt,
        entry.first_record + index,
        line,
        key,
        outcome,
        undone_by=step.undone_by,
    )


def _from_reject(step: RecordOutcome, reject: Reject) -> RecordOutcome:
    reason = f"{reject.error_type}: {reject.reason}"
    return replace(
        step,
        record=reject.record,
        line=reject.line,
        key=reject.key,
        outcome="rejected",
        reason=reason,
        text=reject.text,
    )


def _from_amendment(step: RecordOutcome, change: Amendment) -> RecordOutcome:
    details: dict[str, Any] = {name: getattr(change, name) for name in ("record", "line", "key", "before", "after")}
    return replace(step, outcome=change.kind, reason=describe_change(change), table=change.table or "", **details)


def _in_order(rows: QuerySet) -> Iterator[Any]:
    keyed = KeyedRows(rows)
    return (row for page, _, _ in keyed.pages(None, keyed.last_key(), _PAGE) for row in page)


def _with_outcome(outcomes: str) -> Callable[[RecordOutcome, int], Iterator[RecordOutcome]]:
    def records_of(step: RecordOutcome, step_id: int) -> Iterator[RecordOutcome]:
        for entry in ledger.entries(step_id):
            for index, outcome in enumerate(entry.outcomes):
                if outcome in outcomes:
                    yield _from_ledger(step, entry, index)

    return records_of


def _rejected(step: RecordOutcome, step_id: int) -> Iterator[RecordOutcome]:
    rejects = _in_order(Reject.objects.filter(step_id=step_id))
    return _with_mends(step, (_from_reject(step, each) for each in rejects))


def _with_mends(step: RecordOutcome, rejected: Iterable[RecordOutcome]) -> Iterator[RecordOutcome]:
    manifest = manifests.light().filter(pk=step.instance).first()
    mending = Mending.of(manifest) if manifest else None
    for outcome in rejected:
        assert outcome.record
        mend = mending.mended_by(step.step.partition(":")[0], outcome.record, manifest) if mending else None
        yield replace(outcome, mended_by=mend.pk) if mend else outcome


def _changed(step: RecordOutcome, step_id: int) -> Iterator[RecordOutcome]:
    return (_from_amendment(step, each) for each in _in_order(Amendment.objects.filter(step_id=step_id)))


_COLUMNS = ["key", "outcome", "record", "line", "attempt", "manifest", "job", "step"]
LISTS: dict[str, tuple[Callable[[RecordOutcome, int], Iterable[RecordOutcome]], list[str]]] = {
    "accepted": (_with_outcome(ledger.ACCEPTED), _COLUMNS),
    "rejected": (_rejected, [*_COLUMNS, "reason", "text"]),
    "filtered": (_with_outcome(ledger.FILTERED), _COLUMNS),
    "changes": (_changed, [*_COLUMNS, "reason", "before", "after"]),
}


def _step_rows(instance_id: int, kind: str) -> Iterator[int]:
    if kind in instances.get(instance_id).purged:
        raise Purged(f"That list is gone, since instance {instance_id} has had its {kind} purged.")
    for past in step_history.history(instance_id).values():
        if past.child:
            yield from _step_rows(past.child, kind)
        else:
            yield from past.series


def download(instance_id: int, name: str) -> Iterator[str]:
    """One of LISTS as pieces of a CSV file, with the records of the instance's children."""
    step_ids = list(_step_rows(instance_id, REJECTS if name == "rejected" else HISTORY))
    more_columns = []
    if instances.get(instance_id).job_name == UNDO_JOB.name:
        more_columns.append("table")
    family = [instance_id, *relatives.below(instance_id)]
    if any(instances.get(each).is_undone for each in family):
        more_columns.append("undone_by")
    if name == "rejected" and any(Mending.of(each).mends for each in manifests.light().filter(pk__in=family)):
        more_columns.append("mended_by")
    return _pieces(name, step_ids, more_columns)


def _pieces(name: str, step_ids: list[int], more_columns: list[str]) -> Iterator[str]:
    records_of, columns = LISTS[name]
    columns = [*columns, *more_columns]
    rows = map(attrgetter(*columns), (found for each in step_ids for found in records_of(_step_info(each), each)))
    yield csv_text([columns])
    while page := list(islice(rows, _PAGE)):
        yield csv_text(page)


def find(key: str, job: str = "") -> list[RecordOutcome]:
    """The first MAX_FOUND things that became of records with this key, oldest first."""
    key = storable(key.strip())
    is_visible = visible.by_instance("step__job_execution__job_instance")
    changes = Amendment.objects.filter(is_visible, key=key).order_by("pk")
    if job:
        undos = InstanceSummary.objects.filter(job_name=job, undo__isnull=False).values("undo")
        of_job = Q(step__job_execution__job_instance__job_name=job) | Q(step__job_execution__job_instance__in=undos)
        changes = changes.filter(of_job)
    # These come first within a step, since it removes its ancestors' rows before it writes its own.
    by_step = [(each.step_id, _from_amendment(_step_info(each.step_id), each)) for each in changes[:MAX_FOUND]]

    for step_id, entry, index in islice(ledger.find(key, job, is_visible), MAX_FOUND):
        if entry.outcomes[index] == ledger.AMENDED:  # it is among the changes
            continue
        outcome = _from_ledger(_step_info(step_id), entry, index)
        reject = Reject.objects.filter(step_id=step_id, record=entry.first_record + index).first()
        if reject:
            (outcome,) = _with_mends(outcome, [_from_reject(outcome, reject)])
        by_step.append((step_id, outcome))
    by_step.sort(key=lambda pair: pair[0])
    return [outcome for _, outcome in by_step[:MAX_FOUND]]
