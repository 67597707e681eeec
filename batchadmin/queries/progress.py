from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone

from batchadmin.repository import steps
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
    """For each instance, its unfinished steps that read records, and those of its children."""
    unfinished = {
        instance_id: [past for past in history.values() if past.last.status not in FINISHED]
        for instance_id, history in steps.histories(instance_ids).items()
    }
    children = [past.child for pasts in unfinished.values() for past in pasts if past.child]
    below = progress_of(children) if children else {}
    return {
        instance_id: [each for past in pasts for each in (below[past.child] if past.child else _own(past))]
        for instance_id, pasts in unfinished.items()
    }


def _own(past: steps.StepHistory) -> list[Progress]:
    checkpoint = past.last.checkpoint
    return [_progress(past)] if checkpoint.position or checkpoint.total is not None or past.partitions else []


def _progress(past: steps.StepHistory) -> Progress:
    step, checkpoint = past.last, past.last.checkpoint
    seconds = timezone.now().timestamp() - step.start_time.timestamp() if step.start_time else 0
    per_second = Counts.of(step).read / seconds if seconds > 0 and step.status in RUNNING else None
    parts = list(map(_progress, past.partitions.values()))
    return Progress(
        step.step_name, checkpoint.position, checkpoint.total, per_second, checkpoint.estimated, step.status, parts
    )
