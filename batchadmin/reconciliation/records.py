"""What became of single records: as lists to download, and by key."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from operator import attrgetter
from typing import Any

from django.db.models import QuerySet

from batchadmin.engine.corrections.changes import describe_change
from batchadmin.errors import Purged
from batchadmin.items.files.writer import csv_text
from batchadmin.items.tables.keyset import KeyedRows
from batchadmin.repository import instances, ledger, manifests, steps
from batchadmin.repository.models import Amendment, JobExecution, Reject, StepExecution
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


def _setting(step_id: int) -> RecordOutcome:
    """What all the fates of one step execution share."""
    step = StepExecution.objects.select_related("job_execution__job_instance").get(pk=step_id)
    instance = step.job_execution.job_instance
    attempt = JobExecution.objects.filter(job_instance=instance, pk__lte=step.job_execution_id).count()
    manifest = manifests.light().filter(pk=instance.pk).first()
    return RecordOutcome(
        instance.job_name, instance.pk, manifest.manifest_id if manifest else None, step.step_name, attempt
    )


def _from_ledger(at: RecordOutcome, entry: ledger.Entry, index: int) -> RecordOutcome:
    line, key = entry.lines[index] if entry.lines else None, entry.keys[index] if entry.keys else None
    outcome = ledger.OUTCOME_NAMES[entry.outcomes[index]]
    return RecordOutcome(
        at.job, at.instance, at.manifest, at.step, at.attempt, entry.first_record + index, line, key, outcome
    )


def _from_reject(at: RecordOutcome, reject: Reject) -> RecordOutcome:
    reason = f"{reject.error_type}: {reject.reason}"
    return replace(
        at, record=reject.record, line=reject.line, key=reject.key, outcome="rejected", reason=reason, text=reject.text
    )


def _from_amendment(at: RecordOutcome, change: Amendment) -> RecordOutcome:
    details: dict[str, Any] = {name: getattr(change, name) for name in ("record", "line", "key", "before", "after")}
    return replace(at, outcome=change.kind, reason=describe_change(change), **details)


def _in_order(rows: QuerySet) -> Iterator[Any]:
    keyed = KeyedRows(rows)
    return (row for page, _, _ in keyed.pages(None, keyed.last_key(), _PAGE) for row in page)


def _with_outcome(outcomes: str) -> Callable[[RecordOutcome, int], Iterator[RecordOutcome]]:
    return lambda at, step_id: (
        _from_ledger(at, entry, index)
        for entry in ledger.entries(step_id)
        for index, outcome in enumerate(entry.outcomes)
        if outcome in outcomes
    )


def _rejected(at: RecordOutcome, step_id: int) -> Iterator[RecordOutcome]:
    return (_from_reject(at, each) for each in _in_order(Reject.objects.filter(step_id=step_id)))


def _changed(at: RecordOutcome, step_id: int) -> Iterator[RecordOutcome]:
    return (_from_amendment(at, each) for each in _in_order(Amendment.objects.filter(step_id=step_id)))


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
    for past in steps.history(instance_id).values():
        yield from _step_rows(past.child, kind) if past.child else past.series


def download(instance_id: int, name: str) -> Iterator[str]:
    """One of LISTS as pieces of a CSV file, with the records of the instance's children."""
    return _pieces(name, list(_step_rows(instance_id, REJECTS if name == "rejected" else HISTORY)))


def _pieces(name: str, step_ids: list[int]) -> Iterator[str]:
    fates_of, columns = LISTS[name]
    rows = map(attrgetter(*columns), (fate for each in step_ids for fate in fates_of(_setting(each), each)))
    yield csv_text([columns])
    while page := list(islice(rows, _PAGE)):
        yield csv_text(page)


def find(key: str, job: str = "") -> list[RecordOutcome]:
    """The first MAX_FOUND things that became of records with this key, oldest first."""
    key, found = storable(key.strip()), []
    for step_id, entry, index in islice(ledger.find(key, job), MAX_FOUND):
        fate = _from_ledger(_setting(step_id), entry, index)
        if reject := Reject.objects.filter(step_id=step_id, record=entry.first_record + index).first():
            fate = _from_reject(fate, reject)
        if entry.outcomes[index] != ledger.AMENDED:
            found.append((step_id, fate))
    changes = Amendment.objects.filter(key=key).order_by("pk")
    changes = changes.filter(step__job_execution__job_instance__job_name=job) if job else changes
    # First, since a step removes its ancestors' rows before it writes its own.
    found[:0] = [(each.step_id, _from_amendment(_setting(each.step_id), each)) for each in changes[:MAX_FOUND]]
    return [fate for _, fate in sorted(found, key=lambda pair: pair[0])][:MAX_FOUND]
