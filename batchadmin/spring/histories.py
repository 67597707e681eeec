"""Reads instances whole: their executions, parameters and steps."""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from batchadmin.queries import UNKNOWN, InstanceRow
from batchadmin.repository.counts import Counts
from batchadmin.repository.models import Status
from batchadmin.repository.models.spring import FINISHED, RESUMABLE, TEXT_LENGTH
from batchadmin.spring import contexts
from batchadmin.spring.repositories import Repository, Session

MOST_ATTEMPTS = 50  # Spring Batch 5 adds every run of a job without identifying parameters to one instance

ENDED = [*map(str, (*RESUMABLE, *FINISHED))]

_CAUSED_BY = "Caused by: "
_EXECUTIONS = """
    SELECT i.job_name, e.* FROM {instance} i, LATERAL (
        SELECT *, count(*) OVER () AS attempts, min(create_time) OVER () AS first_time FROM {execution}
        WHERE job_instance_id = i.job_instance_id ORDER BY job_execution_id DESC LIMIT %(most)s
    ) e WHERE i.job_instance_id = ANY(%(ids)s) ORDER BY job_execution_id
"""
# The columns are named, so that a table from before Spring Batch 5 is refused by the server.
_STEPS = """
    SELECT step_execution_id, job_execution_id, version, step_name, status, exit_code, exit_message,
        create_time, start_time, end_time, last_updated, commit_count, rollback_count,
        read_count, filter_count, write_count, read_skip_count, process_skip_count, write_skip_count
    FROM {step} WHERE job_execution_id = ANY(%(ids)s) ORDER BY step_execution_id
"""
_CHECKPOINTS = """
    SELECT md5(string_agg(coalesce(serialized_context, short_context), '' ORDER BY step_execution_id)) AS digest
    FROM {step_context} WHERE step_execution_id = ANY(%(ids)s)
"""
_CONTEXT = "SELECT {id} AS id, left(coalesce(serialized_context, short_context), %(most)s) AS text FROM {table}"


class Parameter(NamedTuple):
    name: str
    type: str
    value: str
    identifying: bool


@dataclass
class Step:
    id: int
    name: str
    status: str
    exit_code: str
    message: str
    own_counts: Counts
    seconds: float
    updated_at: datetime
    worked_until: datetime
    version: int
    lifetime: tuple[datetime, datetime]  # on the JVM's clock
    partitions: list["Step"] = field(default_factory=list)

    @property
    def counts(self) -> Counts:
        """A step's own row has its partitions' sums only once it has ended, and never more than them."""
        return sum((each.own_counts for each in self.partitions), Counts()) if self.partitions else self.own_counts


@dataclass
class Attempt:
    number: int
    id: int
    status: str
    exit_code: str
    message: str
    created_at: datetime
    started_at: datetime
    end_time: datetime | None  # as it is stored
    own_update: datetime
    version: int
    parameters: list[Parameter]
    steps: list[Step]

    @property
    def all_steps(self) -> list[Step]:
        return [each for step in self.steps for each in (step, *step.partitions)]

    @property
    def last_activity(self) -> datetime:
        """The job's own row stands still while its steps run."""
        return max([self.own_update, *(step.updated_at for step in self.all_steps)])

    @property
    def worked_until(self) -> datetime:
        """Stop and Abandon write to the job's own row, perhaps days later, and abandoning replaces its end time."""
        if self.end_time and self.status != Status.ABANDONED:
            return max(self.end_time, self.created_at)
        return max([self.created_at, self.started_at, *(step.worked_until for step in self.all_steps)])

    @property
    def ended_at(self) -> datetime | None:
        return self.worked_until if self.end_time else None

    @property
    def seconds(self) -> float:
        return (self.worked_until - self.created_at).total_seconds()

    @property
    def failed_steps(self) -> list[Step]:
        return [step for step in self.all_steps if step.message and step.status != Status.COMPLETED]

    @property
    def culprit(self) -> Step | None:
        """The step that ended the attempt. For a partitioned one, it is the first partition that failed."""
        ended_badly = [step for step in self.steps if step.message and step.status != Status.COMPLETED]
        if not ended_badly:
            return None
        step = ended_badly[-1]
        return next((each for each in step.partitions if each.message and each.status == Status.FAILED), step)

    @property
    def error(self) -> str:
        """When a partition fails, the messages of its step and its job begin by saying only that."""
        culprit = self.culprit
        if culprit and (not self.message or culprit not in self.steps):
            return _summary(culprit.message)
        return _summary(self.message)

    @property
    def is_error_cut(self) -> bool:
        return len(self.culprit.message if self.culprit else self.message) >= TEXT_LENGTH

    @property
    def versions(self) -> int:
        return self.version + sum(step.version + 1 for step in self.all_steps)

    @property
    def is_open(self) -> bool:
        """Any such row makes Spring Batch refuse a launch."""
        return self.status not in ENDED or any(step.status not in ENDED for step in self.all_steps)


def _summary(stack_trace: str) -> str:
    """Its first line, and the innermost cause if that says more."""
    first, *others = stack_trace.strip().splitlines() or [""]
    causes = [line.removeprefix(_CAUSED_BY) for line in others if line.startswith(_CAUSED_BY)]
    if causes and causes[-1] not in first:
        return f"{first} {_CAUSED_BY}{causes[-1]}"
    return first


@dataclass
class History:
    id: int
    job: str
    created_at: datetime
    attempts: list[Attempt]  # the latest ones, oldest first
    checkpoints: str = ""  # a digest of its open steps' contexts, where that has been read

    @property
    def latest(self) -> Attempt:
        return self.attempts[-1]

    @property
    def activity(self) -> str:
        """It changes with every commit. Spring Batch 6.0.0 then writes only the step's context, and not its row."""
        return f"{self.latest.id}:{sum(each.versions for each in self.attempts)}:{self.checkpoints}"

    @property
    def open_attempts(self) -> list[Attempt]:
        """An older one too can be open, if its JVM wrote again after it was recovered."""
        return [each for each in self.attempts if each.is_open] if self.row.unfinished else []

    @property
    def has_identity(self) -> bool:
        return any(each.identifying for each in self.latest.parameters)

    @cached_property
    def totals(self) -> dict[str, Step]:
        """Each step's last start, with the counts since it last began from zero."""
        return _added_up(step for attempt in self.attempts for step in attempt.steps)

    @cached_property
    def row(self) -> InstanceRow:
        latest = self.latest
        steps = self.totals.values()
        return InstanceRow(
            id=self.id,
            job=self.job,
            label=" ".join(f"{each.name}={each.value}" for each in latest.parameters if each.identifying),
            status=latest.status,
            state=latest.status,
            attempts=latest.number,
            error=latest.error,
            created_at=self.created_at,
            updated_at=latest.last_activity,
            records=max((step.counts.read for step in steps), default=0),
            rejected=sum(step.counts.rejected for step in steps),
            seconds=sum(each.seconds for each in self.attempts),
            parents=[],
            superseded_by=None,
        )


def _added_up(steps: Iterable[Step]) -> dict[str, Step]:
    totals: dict[str, Step] = {}
    for step in steps:
        before = totals.get(step.name)
        if before and before.status != Status.COMPLETED:
            partitions = list(_added_up([*before.partitions, *step.partitions]).values())
            counts = before.own_counts + step.own_counts
            seconds = before.seconds + step.seconds
            step = replace(step, own_counts=counts, seconds=seconds, partitions=partitions)
        totals[step.name] = step
    return totals


def histories(query: Session, instance_ids: Sequence[int]) -> dict[int, History]:
    executions = query(_EXECUTIONS, ids=list(instance_ids), most=MOST_ATTEMPTS)
    ids = [each.job_execution_id for each in executions]
    aware = query.repository.aware
    parameters = defaultdict(list)
    steps = _steps(query, ids)
    for row in query("SELECT * FROM {params} WHERE job_execution_id = ANY(%(ids)s) ORDER BY parameter_name", ids=ids):
        parameter = Parameter(row.parameter_name, row.parameter_type, row.parameter_value or "", row.identifying == "Y")
        parameters[row.job_execution_id].append(parameter)
    found: dict[int, History] = {}
    for row in executions:
        empty = History(row.job_instance_id, row.job_name, aware(row.first_time), [])
        attempts = found.setdefault(row.job_instance_id, empty).attempts
        attempts.append(
            Attempt(
                number=max(row.attempts - MOST_ATTEMPTS, 0) + len(attempts) + 1,
                created_at=aware(row.create_time),
                started_at=aware(row.start_time or row.create_time),
                end_time=aware(row.end_time) if row.end_time else None,
                own_update=aware(row.last_updated or row.create_time),
                parameters=parameters[row.job_execution_id],
                steps=steps[row.job_execution_id],
                **_common(row.job_execution_id, row),
            )
        )
    return found


def _common(row_id: int, row: Any) -> dict[str, Any]:
    status = row.status if row.status in Status.values else UNKNOWN
    texts = {"exit_code": row.exit_code or "", "message": row.exit_message or ""}
    return {"id": row_id, "status": status, "version": row.version or 0, **texts}


def _steps(query: Session, execution_ids: list[int]) -> dict[int, list[Step]]:
    rows = query(_STEPS, ids=execution_ids)
    # Nothing links a partition to its step but a colon in its name, which other steps may have too.
    with_colons = {row.job_execution_id for row in rows if ":" in row.step_name}
    candidates = [row for row in rows if row.job_execution_id in with_colons and ":" not in row.step_name]
    stored = step_contexts(query, [row.step_execution_id for row in candidates])
    found = defaultdict[int, list[Step]](list)
    partitioned = defaultdict[int, list[Step]](list)
    for row in rows:
        step = _step(query.repository, row)
        managers = partitioned[row.job_execution_id]
        if contexts.has_partitions(stored.get(step.id, "")):
            managers.append(step)
        manager = _manager_of(step, managers) if ":" in step.name else None
        if manager is None:
            found[row.job_execution_id].append(step)
            continue
        # A step inside a partition is left out, because that partition's row already has its sums.
        enclosing_name = step.name.rpartition(":")[0]
        if all(each.name != enclosing_name for each in manager.partitions):
            insort(manager.partitions, step, key=lambda each: (len(each.name), each.name))
    return found


def _manager_of(step: Step, managers: list[Step]) -> Step | None:
    """The partitioned step that this partition belongs to. In a split, several can be running when it begins."""
    worker = step.name.partition(":")[0]
    running = [each for each in managers if each.lifetime[0] <= step.lifetime[0] <= each.lifetime[1]]
    possible = [each for each in running if all(other.name != step.name for other in each.partitions)]
    same_name = (each for each in possible if each.name == worker)
    same_worker = (each for each in possible if each.partitions and each.partitions[0].name.startswith(f"{worker}:"))
    still_empty = (each for each in possible if not each.partitions)
    return next(chain(same_name, same_worker, still_empty), None)


def _step(repository: Repository, row: Any) -> Step:
    skips = {f"{phase}_skips": getattr(row, f"{phase}_skip_count") or 0 for phase in ("read", "process", "write")}
    counts = Counts(
        read=row.read_count or 0,
        written=row.write_count or 0,
        filtered=row.filter_count or 0,
        rejected=sum(skips.values()),
        commits=row.commit_count or 0,
        rollbacks=row.rollback_count or 0,
        **skips,
    )
    updated, began = (repository.aware(each or row.create_time) for each in (row.last_updated, row.start_time))
    worked_until = repository.aware(row.end_time) if row.end_time else updated
    return Step(
        name=row.step_name,
        own_counts=counts,
        lifetime=(row.create_time, row.end_time or datetime.max),
        seconds=max(worked_until.timestamp() - began.timestamp(), 0),
        updated_at=updated,
        worked_until=worked_until,
        **_common(row.step_execution_id, row),
    )


def checkpoint_digest(query: Session, history: History) -> str:
    ids = [step.id for attempt in history.open_attempts for step in attempt.all_steps if step.status not in ENDED]
    return str(query(_CHECKPOINTS, ids=ids)[0].digest or "") if ids else ""


def step_contexts(query: Session, ids: list[int]) -> dict[int, str]:
    return _contexts(query, "{step_context}", "step_execution_id", ids)


def job_context(query: Session, execution_id: int) -> str | None:
    return _contexts(query, "{job_context}", "job_execution_id", [execution_id]).get(execution_id)


def _contexts(query: Session, table: str, key: str, ids: list[int]) -> dict[int, str]:
    statement = _CONTEXT.format(id=key, table=table) + f" WHERE {key} = ANY(%(ids)s)"
    return dict(query(statement, ids=ids, most=contexts.MAX_LENGTH + 1)) if ids else {}
