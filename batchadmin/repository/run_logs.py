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
    """In order of time, with the lines of the children that it ran, under the names of their JobSteps."""
    stored = RunLog.objects.filter(pk=execution_id).values_list("lines", flat=True).first() or []
    of_partitions = Partition.objects.filter(step__job_execution=execution_id).values_list("step__step_name", "log")
    stored += [(at, level, name.replace(":", "/"), text) for name, log in of_partitions for at, level, _, text in log]
    lines = [Line(datetime.fromtimestamp(at, UTC), *rest) for at, *rest in stored]
    links = ChildLink.objects.filter(step__job_execution=execution_id, execution__isnull=False)
    for name, child in links.values_list("step__step_name", "execution"):
        lines += [line._replace(step="/".join(filter(None, [name, line.step]))) for line in read(child)]
    return sorted((line for line in lines if step in ("", line.step.partition("/")[0])), key=lambda line: line.at)
