"""The stored log lines of executions."""

from collections.abc import Sequence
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
    lines = _lines_of([execution_id])[execution_id]
    if step:
        lines = [line for line in lines if line.step.partition("/")[0] == step]
    return sorted(lines, key=lambda line: line.at)


def _lines_of(execution_ids: Sequence[int]) -> dict[int, list[Line]]:
    """Siblings are read together, so that more children need no more queries."""
    found: dict[int, list[Line]] = {execution_id: [] for execution_id in execution_ids}
    for execution_id, stored in RunLog.objects.filter(pk__in=execution_ids).values_list("pk", "lines"):
        for at, level, name, message in stored:
            found[execution_id].append(Line(datetime.fromtimestamp(at, UTC), level, name, message))

    partitions = Partition.objects.filter(step__job_execution__in=execution_ids)
    for execution_id, name, log in partitions.values_list("step__job_execution", "step__step_name", "log"):
        for at, level, _, message in log:
            found[execution_id].append(Line(datetime.fromtimestamp(at, UTC), level, name.replace(":", "/"), message))

    # A child's lines go under the name of the JobStep that ran it.
    links = ChildLink.objects.filter(step__job_execution__in=execution_ids, execution__isnull=False)
    children = list(links.values_list("step__job_execution", "step__step_name", "execution"))
    of_children = _lines_of([child_id for _, _, child_id in children]) if children else {}
    for execution_id, name, child_id in children:
        for line in of_children[child_id]:
            found[execution_id].append(line._replace(step=f"{name}/{line.step}" if line.step else name))
    return found
