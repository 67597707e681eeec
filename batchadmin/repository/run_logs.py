"""The stored log lines of executions."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from batchadmin import db
from batchadmin.repository.models import ChildLink, Partition, RunLog


class Line(NamedTuple):
    at: datetime
    level: str
    step: str
    message: str


@db.read_committed()
def save(execution_id: int, lines: Sequence[Sequence[Any]]) -> None:
    """Each line is a Line, with its time in seconds since 1970."""
    RunLog.objects.bulk_create(
        [RunLog(execution_id=execution_id, lines=lines)],
        update_conflicts=True,
        unique_fields=["execution"],
        update_fields=["lines"],
    )


def read(execution_id: int, step: str = "") -> list[Line]:
    """The execution's lines in order of time, with those of its partitions and children. `step` picks one step's."""
    stored = RunLog.objects.filter(pk=execution_id).values_list("lines", flat=True).first() or []
    lines = [Line(datetime.fromtimestamp(at, UTC), level, name, message) for at, level, name, message in stored]
    lines += _of_partitions(execution_id)
    lines += _of_children(execution_id)
    if step:
        lines = [line for line in lines if line.step.partition("/")[0] == step]
    return sorted(lines, key=lambda line: line.at)


def _of_partitions(execution_id: int) -> Iterator[Line]:
    partitions = Partition.objects.filter(step__job_execution=execution_id)
    for name, log in partitions.values_list("step__step_name", "log"):
        for at, level, _, message in log:
            yield Line(datetime.fromtimestamp(at, UTC), level, name.replace(":", "/"), message)


def _of_children(execution_id: int) -> Iterator[Line]:
    """A child's lines go under the name of the JobStep that ran it."""
    links = ChildLink.objects.filter(step__job_execution=execution_id, execution__isnull=False)
    for name, child_execution_id in links.values_list("step__step_name", "execution"):
        for line in read(child_execution_id):
            yield line._replace(step=f"{name}/{line.step}" if line.step else name)
