"""An instance's attempts, and the timeline that they make with the actions on it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from batchadmin.definition.parameter_types import to_text
from batchadmin.repository import parameters
from batchadmin.repository.models import Action, ExecutionRelease, Failure, InstanceSummary, JobExecution, Status
from batchadmin.repository.results import StepResult, executions_with_steps

LATEST_ATTEMPTS = 20
ACTIONS_ON_A_PAGE = 50


@dataclass(frozen=True)
class Attempt:
    number: int
    execution: int
    status: str
    exit_code: str
    created_at: datetime
    ended_at: datetime | None
    failure: Failure | None
    steps: list[StepResult]
    identity: dict[str, str]
    options: dict[str, str]
    release: str | None

    @property
    def ended_as(self) -> str:
        """Abandoning an instance later changes its last execution's status, but not how that ended."""
        if self.status != Status.ABANDONED:
            return self.status
        return Status.STOPPED if self.exit_code == Status.STOPPED else Status.FAILED

    @property
    def other_errors(self) -> list[StepResult]:
        """Steps that failed in another way than the attempt did: given up, or in another branch."""
        return [step for step in self.steps if step.error and not str(self.failure).startswith(step.error)]

    @property
    def fault(self) -> tuple[Any, ...] | None:
        """The error, and where each step that it ended had got to."""
        if not self.failure:
            return None
        places = [(step.name, step.position) for step in self.steps if step.error]
        blame = self.failure.blame or {}
        return str(self.failure), places, blame.get("records")


@dataclass(frozen=True)
class TimelinePage:
    attempts: list[Attempt]  # those that ended between its actions
    actions: list[Action]
    older: int | None  # what `before` is for the next page, if there is one


def latest_attempts(summary: InstanceSummary) -> list[Attempt]:
    """Newest first."""
    return _attempts(summary.pk, summary.last_execution_id, summary.attempts, LATEST_ATTEMPTS)


def _attempts(instance_id: int, last_execution_id: int, last_number: int, limit: int) -> list[Attempt]:
    executions = executions_with_steps(limit, job_instance_id=instance_id, pk__lte=last_execution_id)
    given = parameters.load_many([execution.pk for execution in executions])
    releases = dict(ExecutionRelease.objects.filter(pk__in=list(given)).values_list("pk", "name"))
    return [
        Attempt(
            number=last_number - age,
            execution=execution.pk,
            status=str(execution.status),
            exit_code=str(execution.exit_code),
            created_at=execution.create_time,
            ended_at=execution.end_time,
            failure=getattr(execution, "failure", None),
            steps=StepResult.of_execution(execution),
            identity=_as_text(given[execution.pk][0]),
            options=_as_text(given[execution.pk][1]),
            release=releases.get(execution.pk),
        )
        for age, execution in enumerate(executions)
    ]


def _as_text(values: Mapping[str, Any]) -> dict[str, str]:
    return {name: to_text(value) for name, value in values.items()}


def timeline_page(summary: InstanceSummary, latest: list[Attempt], before: int | None = None) -> TimelinePage:
    """`before` is the last action of the previous page. Each attempt has an action, which limits a page's attempts."""
    actions = Action.objects.filter(instance_id=summary.pk).order_by("-id")
    previous = actions.filter(pk=before).first() if before else None
    if previous:
        actions = actions.filter(pk__lt=previous.pk)
    found = list(actions[: ACTIONS_ON_A_PAGE + 1])
    shown = found[:ACTIONS_ON_A_PAGE]
    last = shown[-1] if len(found) > len(shown) else None

    def is_on_this_page(ended_at: datetime | None) -> bool:
        if ended_at is None:
            return previous is None
        return (previous is None or ended_at < previous.at) and (last is None or ended_at >= last.at)

    attempts = latest
    if len(latest) == LATEST_ATTEMPTS:  # there may be more
        executions = JobExecution.objects.filter(job_instance=summary.pk, pk__lte=summary.last_execution_id)
        ends = list(executions.order_by("-pk").values_list("pk", "end_time"))
        ages = [age for age, (_, ended_at) in enumerate(ends) if is_on_this_page(ended_at)]
        if ages and ages[-1] >= len(latest):
            newest = ages[0]
            attempts = _attempts(summary.pk, ends[newest][0], summary.attempts - newest, ages[-1] - newest + 1)
    on_this_page = [each for each in attempts if is_on_this_page(each.ended_at)]
    return TimelinePage(on_this_page, shown, last.pk if last else None)
