"""Reads what an instance's steps have done across its attempts."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from django.db.models import F

from batchadmin.repository import read_once
from batchadmin.repository.counts import Counts
from batchadmin.repository.models import Amendment, InstanceSummary, Partition, Status, StepExecution
from batchadmin.repository.models.spring import FINISHED, RUNNING
from batchadmin.repository.read_once import remembered_by_id


@dataclass(frozen=True)
class StepHistory:
    """One step across the attempts of an instance."""

    last: StepExecution
    starts: int
    rows: Sequence[StepExecution]  # since the step last started from zero
    totals: Counts  # of those
    child: int | None  # the instance that a JobStep has launched since then
    partitions: dict[str, "StepHistory"]  # their counts are in `totals` too
    earlier_run: "StepHistory | None"  # how it stood before it last started from zero

    @property
    def first(self) -> StepExecution:
        return self.rows[0]

    @property
    def earliest(self) -> StepExecution:
        """Its very first row, even if it has started from zero since."""
        return self.earlier_run.earliest if self.earlier_run else self.first

    @property
    def series(self) -> list[int]:
        """The ids of `rows`, and of its partitions' rows, which hold the records."""
        return [row.pk for past in (self, *self.partitions.values()) for row in past.rows]

    @property
    def unfinished_partitions(self) -> list["StepHistory"]:
        return [past for past in self.partitions.values() if past.last.status != Status.COMPLETED]

    @property
    def exit_code(self) -> str:
        return str(self.last.exit_code)

    @property
    def records_before_resuming(self) -> int:
        """How many records a restart would skip. It is 0 for a partitioned step, and if the input is exhausted."""
        if self.last.checkpoint.exhausted or self.partitions:
            return 0
        return self.last.checkpoint.position

    @property
    def has_work(self) -> bool:
        return bool(self.totals.commits or self.child)

    @property
    def has_a_place(self) -> bool:
        """Whether a cursor says where it goes on. Partitions have theirs before their first commit."""
        return self.has_work or bool(self.partitions)

    @property
    def is_unfinished(self) -> bool:
        return self.last.status not in FINISHED

    @property
    def is_half_done(self) -> bool:
        return self.has_a_place and self.is_unfinished


def history(instance_id: int) -> dict[str, StepHistory]:
    return histories([instance_id])[instance_id]


@remembered_by_id
def histories(instance_ids: Collection[int]) -> dict[int, dict[str, StepHistory]]:
    """By instance and step name. Inside `reading_once` they come with their contexts, which a page shows."""
    return _read(instance_ids, with_contexts=read_once.is_active())


def history_with_contexts(instance_id: int) -> dict[str, StepHistory]:
    return _read([instance_id], with_contexts=True)[instance_id]


def _read(instance_ids: Collection[int], *, with_contexts: bool) -> dict[int, dict[str, StepHistory]]:
    found: dict[int, dict[str, StepHistory]] = {instance_id: {} for instance_id in instance_ids}
    rows = StepExecution.objects.filter(job_execution__job_instance__in=list(found)).order_by("id")
    rows = rows.select_related("checkpoint", "child_link", "partition").defer("partition__log")
    if with_contexts:
        rows = rows.select_related("context")
    for row in rows.annotate(instance_id=F("job_execution__job_instance")):
        steps = found[row.instance_id]
        if partition_of(row):
            steps = steps[row.step_name.partition(":")[0]].partitions
        steps[row.step_name] = _extended(steps.get(row.step_name), row)
    return found


def _extended(before: StepHistory | None, row: StepExecution) -> StepHistory:
    """A step's history with one more step execution."""
    starts = before.starts + 1 if before else 1
    if before and row.checkpoint.resumed:
        return replace(
            before,
            last=row,
            starts=starts,
            rows=[*before.rows, row],
            totals=before.totals + Counts.of(row),
            child=child_of(row),
        )
    return StepHistory(
        last=row,
        starts=starts,
        rows=[row],
        totals=Counts.of(row),
        child=child_of(row),
        partitions={},
        earlier_run=before,
    )


def any_completed_under(lease_id: int) -> bool:
    """Whether a step has completed in this attempt of a job or of its parents."""
    executions = InstanceSummary.objects.filter(status__in=RUNNING, lease_id=lease_id).values("last_execution")
    return StepExecution.objects.filter(job_execution__in=executions, status=Status.COMPLETED).exists()


def whether_wrote_elsewhere(instance_id: int, without: Collection[str]) -> list[bool | None]:
    """For each step execution that has committed, except those steps'. None where that was not recorded."""
    rows = StepExecution.objects.filter(job_execution__job_instance=instance_id, commit_count__gt=0)
    answers = rows.values_list("step_name", "checkpoint__wrote_elsewhere")
    return [answer for name, answer in answers if name.partition(":")[0] not in without]


def has_changed_rows(instance_id: int, step: str | None = None) -> bool:
    """Whether it has done anything about a row that was stored already, apart from listing it."""
    changes = Amendment.objects.filter(step__job_execution__job_instance=instance_id)
    if step is not None:
        changes = changes.filter(step__step_name=step)
    return changes.exclude(kind=Amendment.Kind.MISSING).exists()


def child_of(step: StepExecution) -> int | None:
    return step.child_link.instance_id if hasattr(step, "child_link") else None


def partition_of(step: StepExecution) -> Partition | None:
    return getattr(step, "partition", None)
