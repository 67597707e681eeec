from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone

from batchadmin.repository import step_history
from batchadmin.repository.counts import Counts
from batchadmin.repository.models.spring import FINISHED, RUNNING


@dataclass(frozen=True)
class Progress:
    step: str
    done: int
    total: int | None
    per_second: float | None  # in this attempt
    estimated: bool = False  # whether the total is a guess
    status: str | None = None
    partitions: Sequence["Progress"] = ()

    @property
    def time_left(self) -> timedelta | None:
        if not self.per_second or self.total is None:
            return None
        return timedelta(seconds=max(self.total - self.done, 0) / self.per_second)


def progress_of(instance_ids: Iterable[int]) -> dict[int, list[Progress]]:
    asked_for = list(instance_ids)
    histories: dict[int, dict[str, step_history.StepHistory]] = {}
    generation = asked_for
    while generation:
        found = step_history.histories(generation)
        histories |= found
        generation = [past.child for history in found.values() for past in _unfinished(history) if past.child]
    return {instance_id: progress_in(histories, instance_id) for instance_id in asked_for}


def progress_in(histories: Mapping[int, Mapping[str, step_history.StepHistory]], instance_id: int) -> list[Progress]:
    """The instance's unfinished steps that read records, and those of its children."""
    progress = []
    for past in _unfinished(histories[instance_id]):
        if past.child:
            progress += progress_in(histories, past.child)
        elif _reads_records(past):
            progress.append(_progress(past))
    return progress


def _unfinished(history: Mapping[str, step_history.StepHistory]) -> list[step_history.StepHistory]:
    return [past for past in history.values() if past.last.status not in FINISHED]


def _reads_records(past: step_history.StepHistory) -> bool:
    checkpoint = past.last.checkpoint
    return bool(checkpoint.position or checkpoint.total is not None or past.partitions)


def _progress(past: step_history.StepHistory) -> Progress:
    step = past.last
    checkpoint = step.checkpoint
    seconds = timezone.now().timestamp() - step.start_time.timestamp() if step.start_time else 0
    per_second = Counts.of(step).read / seconds if seconds > 0 and step.status in RUNNING else None
    parts = list(map(_progress, past.partitions.values()))
    return Progress(
        step.step_name,
        checkpoint.position,
        checkpoint.total,
        per_second,
        estimated=checkpoint.estimated,
        status=step.status,
        partitions=parts,
    )
