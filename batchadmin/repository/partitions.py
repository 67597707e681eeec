"""The step rows of partitions."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.db.models import F, Sum
from django.forms import model_to_dict
from django.utils import timezone

from batchadmin import db, typed_json
from batchadmin.items.chunk import PartitionRange
from batchadmin.repository import leases, statuses, steps
from batchadmin.repository.models import (
    Checkpoint,
    Failure,
    Partition,
    PartitionLease,
    Status,
    StepExecution,
    StepExecutionContext,
)
from batchadmin.repository.step_history import StepHistory

_SUMMED_IN_STEP = [
    "commit_count",
    "read_count",
    "write_count",
    "filter_count",
    "read_skip_count",
    "process_skip_count",
    "write_skip_count",
]
_SUMMED_IN_CHECKPOINT = ["present_count", "amended_count"]


def create(whole: StepExecution, shares: Sequence[PartitionRange], lease_id: int) -> None:
    for number, share in enumerate(shares):
        name = f"{whole.step_name}:partition{number}"
        step = _start(whole, name, None, share.before, typed_json.dumps(share.value), lease_id)
        Checkpoint.objects.filter(pk=step.pk).update(
            cursor=typed_json.dumps(share.cursor), total=share.count, definition=whole.checkpoint.definition
        )


def resume(whole: StepExecution, unfinished: Sequence[StepHistory], lease_id: int) -> None:
    for past in unfinished:
        partition = past.last.partition
        _start(whole, past.last.step_name, past, partition.records_before, partition.value, lease_id)


def _start(
    whole: StepExecution, name: str, resumed: StepHistory | None, before: int | None, value: str, lease_id: int
) -> StepExecution:
    step = steps.start(whole.job_execution_id, name, whole.checkpoint.kind, resumed, total=None, status=Status.STARTING)
    Partition.objects.create(step=step, whole=whole, records_before=before, value=value)
    leases.grant_to_partition(step.pk, lease_id)
    return step


def mark_started(step_id: int) -> None:
    waiting = StepExecution.objects.filter(pk=step_id, status__in=statuses.STEP.leading_to(Status.STARTED))
    waiting.update(status=Status.STARTED, start_time=timezone.now(), version=F("version") + 1)


def end(step_id: int, status: Status, failure: Failure | None = None, *, rolled_back: bool = False) -> None:
    """Releases the partition's lease, and ends it unless it has completed already."""
    statuses.STEP.check(Status.STARTED, status)
    leases.release_partition(step_id)
    mark_started(step_id)
    was_open = steps.close(step_id, status, str(failure or ""), rolled_back=rolled_back)
    if was_open and failure:
        stored = model_to_dict(failure, exclude=["execution", "failed_step_id", "doubtful_instance_id"])
        Partition.objects.filter(pk=step_id).update(failure=stored)


def take_turn(whole_id: int) -> None:
    """Waits for any other partition that has taken its turn to commit.

    It locks the whole step's context, which nobody updates while partitions run, so a snapshot cannot be too old.
    """
    StepExecutionContext.objects.select_for_update(no_key=True).only("pk").get(pk=whole_id)


def add_up(whole_id: int) -> None:
    """Sets the whole step's counts to the sums of its partitions'. Call it in a READ COMMITTED transaction."""
    whole = StepExecution.objects.select_for_update(no_key=True).get(pk=whole_id)
    rows = StepExecution.objects.filter(partition__whole=whole_id)
    sums = rows.aggregate(
        **{name: Sum(name, default=0) for name in _SUMMED_IN_STEP},
        **{name: Sum(f"checkpoint__{name}", default=0) for name in _SUMMED_IN_CHECKPOINT},
    )
    if sums["commit_count"] == whole.commit_count:
        return
    counted = (whole.read_count or 0) + (whole.read_skip_count or 0)
    StepExecution.objects.filter(pk=whole_id).update(
        version=F("version") + 1, last_updated=timezone.now(), **{name: sums[name] for name in _SUMMED_IN_STEP}
    )
    Checkpoint.objects.filter(pk=whole_id).update(
        position=F("position") + sums["read_count"] + sums["read_skip_count"] - counted,
        **{name: sums[name] for name in _SUMMED_IN_CHECKPOINT},
    )


def fence_out(step_ids: Iterable[int]) -> None:
    """Before these steps are closed: their partitions commit nothing more, and all that they did is counted."""
    wholes = Partition.objects.filter(whole__in=step_ids).values_list("whole", flat=True)
    for whole_id in sorted(set(wholes)):
        own = Partition.objects.filter(whole=whole_id).values("step")
        PartitionLease.objects.filter(step__in=own).delete()
        add_up(whole_id)


@db.read_committed()
def ask_to_stop(whole_id: int) -> None:
    Partition.objects.filter(whole=whole_id).update(stop_asked=True)


def stop_was_asked(step_id: int) -> bool:
    return Partition.objects.filter(pk=step_id, stop_asked=True).exists()


@db.read_committed()
def save_log(step_id: int, lines: Sequence[Any]) -> None:
    Partition.objects.filter(pk=step_id).update(log=lines)
