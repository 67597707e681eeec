"""The step rows of partitions."""

from collections.abc import Sequence
from typing import Any

from django.db.models import F
from django.forms import model_to_dict
from django.utils import timezone

from batchadmin import typed_json
from batchadmin.items.chunk import Share
from batchadmin.repository import leases, steps
from batchadmin.repository.models import Checkpoint, Failure, Partition, Status, StepExecution
from batchadmin.repository.steps import StepHistory


def create(whole: StepExecution, shares: Sequence[Share], lease_id: int) -> None:
    for number, share in enumerate(shares):
        name = f"{whole.step_name}:partition{number}"
        step = _start(whole, name, None, share.before, typed_json.dumps(share.value), lease_id)
        Checkpoint.objects.filter(pk=step.pk).update(cursor=typed_json.dumps(share.cursor), total=share.count)


def resume(whole: StepExecution, unfinished: Sequence[StepHistory], lease_id: int) -> None:
    for past in unfinished:
        _start(
            whole, past.last.step_name, past, past.last.partition.records_before, past.last.partition.value, lease_id
        )


def _start(
    whole: StepExecution, name: str, resumed: StepHistory | None, before: int | None, value: str, lease_id: int
) -> StepExecution:
    step = steps.start(whole.job_execution_id, name, whole.checkpoint.kind, resumed, None)
    StepExecution.objects.filter(pk=step.pk).update(status=Status.STARTING, start_time=None)
    Partition.objects.create(step=step, whole=whole, records_before=before, value=value)
    leases.grant_to_partition(step.pk, lease_id)
    return step


def mark_started(step_id: int) -> None:
    waiting = StepExecution.objects.filter(pk=step_id, status=Status.STARTING)
    waiting.update(status=Status.STARTED, start_time=timezone.now(), version=F("version") + 1)


def end(step_id: int, status: Status, failure: Failure | None = None, rolled_back: bool = False) -> None:
    """Also for one that has completed, which then stays so."""
    leases.release_partition(step_id)
    mark_started(step_id)
    if steps.close(step_id, status, str(failure or ""), rolled_back) and failure:
        Partition.objects.filter(pk=step_id).update(failure=model_to_dict(failure, exclude=["execution"]))


def ask_to_stop(whole_id: int) -> None:
    Partition.objects.filter(whole=whole_id).update(stop_asked=True)


def stop_was_asked(step_id: int) -> bool:
    return Partition.objects.filter(pk=step_id, stop_asked=True).exists()


def save_log(step_id: int, lines: Sequence[Any]) -> None:
    Partition.objects.filter(pk=step_id).update(log=lines)
