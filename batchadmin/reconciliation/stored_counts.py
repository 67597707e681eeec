"""Counts the rejects and the archived changes that are stored for many steps, with one query for each table."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from django.db.models import Count, Max, QuerySet

from batchadmin.repository.models import Amendment, Reject
from batchadmin.repository.step_history import StepHistory


class StoredCounts:
    """Only up to each checkpoint, because a running step may have committed more since its history was read."""

    def __init__(self, pasts: Iterable[StepHistory]) -> None:
        last_records: dict[int, int | None] = {}
        for past in pasts:
            last_records |= _last_records(past)
        self._rejects = _count(Reject.objects.all(), "phase", last_records)
        self._changes = _count(Amendment.objects.all(), "kind", last_records)

    def rejects(self, past: StepHistory) -> int:
        return sum(self._rejects[step_id].total() for step_id in past.series)

    def changes(self, past: StepHistory) -> Counter[str]:
        """By kind."""
        return sum((self._changes[step_id] for step_id in past.series), Counter())


def _last_records(past: StepHistory) -> dict[int, int | None]:
    """By step execution, the last record that is committed. A partitioned step leaves that to its partitions."""
    if not past.partitions:
        return dict.fromkeys(past.series, past.last.checkpoint.position)
    found: dict[int, int | None] = dict.fromkeys(past.series)
    for partition in past.partitions.values():
        last = (partition.last.partition.records_before or 0) + partition.last.checkpoint.position
        found |= dict.fromkeys(partition.series, last)
    return found


def _count(records: QuerySet, column: str, last_records: Mapping[int, int | None]) -> dict[int, Counter[str]]:
    """By step execution, and then by the value of `column`."""
    counts = defaultdict[int, Counter[str]](Counter)
    groups = records.filter(step__in=list(last_records)).values_list("step", column)
    for step_id, value, count, highest in groups.annotate(Count("pk"), Max("record")).order_by():
        last = last_records[step_id]
        if last is not None and highest is not None and highest > last:
            count = records.filter(step=step_id, **{column: value}).exclude(record__gt=last).count()
        counts[step_id][value] = count
    return counts
