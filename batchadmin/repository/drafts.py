"""The bytes of exports that have yet to be published."""

from collections.abc import Iterator, Sequence

from django.db import DEFAULT_DB_ALIAS

from batchadmin.repository.models import DraftPiece, StepExecution

_PIECES_AT_ONCE = 8


def add(step_id: int, start: int, data: bytes, *, is_encrypted: bool) -> None:
    DraftPiece.objects.bulk_create([DraftPiece(step_id=step_id, start=start, data=data, is_encrypted=is_encrypted)])


def pieces(step_ids: Sequence[int]) -> Iterator[DraftPiece]:
    """The draft's pieces in order. Give the step executions oldest first."""
    for step_id in step_ids:
        of_step = DraftPiece.objects.filter(step=step_id).order_by("start")
        after = -1
        while page := list(of_step.filter(start__gt=after)[:_PIECES_AT_ONCE]):
            after = page[-1].start
            yield from page


def remove(instance_id: int, step_name: str) -> None:
    starts = StepExecution.objects.filter(job_execution__job_instance=instance_id, step_name=step_name)
    # delete() would load every piece if the project has a receiver for all deletions.
    DraftPiece.objects.filter(step__in=list(starts.values_list("pk", flat=True)))._raw_delete(DEFAULT_DB_ALIAS)
