"""Looks instances up."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from django.db.models import F, Max

from batchadmin import db
from batchadmin.definition.job import Job
from batchadmin.definition.parameter_types import job_key
from batchadmin.errors import NoSuchInstance
from batchadmin.repository import job_contexts
from batchadmin.repository.models import (
    ExecutionRelease,
    InstanceSummary,
    JobExecution,
    JobExecutionContext,
    JobInstance,
    Status,
)
from batchadmin.repository.models.spring import RESUMABLE, RUNNING
from batchadmin.repository.read_once import remembered, remembered_by_id
from batchadmin.text import MAX_ID
from batchadmin.ways_forward import ListInstances

RESUME_LIMIT = 3


def find(job: Job, identity: Mapping[str, Any]) -> InstanceSummary | None:
    return _with_name_and_key((job.name, job_key(identity)))


@remembered
def _with_name_and_key(name_and_key: tuple[str, str]) -> InstanceSummary | None:
    name, key = name_and_key
    return next(iter(InstanceSummary.objects.filter(instance__job_name=name, instance__job_key=key)), None)


def get(instance_id: int) -> InstanceSummary:
    summary = None
    if 0 < instance_id <= MAX_ID:
        summary = get_many([instance_id]).get(instance_id)
    if summary is None:
        raise no_such_instance(instance_id)
    return summary


def no_such_instance(instance_id: int) -> NoSuchInstance:
    return NoSuchInstance(f"There is no instance {instance_id}.", [ListInstances(wording="{flag} shows their ids")])


@remembered_by_id
def get_many(instance_ids: Collection[int]) -> dict[int, InstanceSummary]:
    return InstanceSummary.objects.in_bulk(instance_ids)


def of_execution(execution_id: int) -> JobInstance:
    return JobInstance.objects.get(executions=execution_id)


def running(lease_id: int | None = None) -> list[int]:
    """The instances that are running: all, or those under one lease."""
    summaries = InstanceSummary.objects.filter(status__in=RUNNING).order_by("pk")
    if lease_id:
        summaries = summaries.filter(lease_id=lease_id)
    return list(summaries.values_list("pk", flat=True))


def holding_turn(job_name: str) -> InstanceSummary | None:
    """The instance of a serial job that is running now, and that the others must wait for."""
    return InstanceSummary.objects.filter(turn=job_name).first()


def interrupted(job_name: str | None) -> list[InstanceSummary]:
    """The interrupted instances, without children, since their parents resume those."""
    found = InstanceSummary.objects.filter(status__in=RESUMABLE, interrupted=True, lease_id=F("last_execution"))
    if job_name:
        found = found.filter(job_name=job_name)
    return list(found.order_by("pk"))


def correcting(job_name: str, manifest_id: str) -> list[int]:
    return list(InstanceSummary.objects.filter(job_name=job_name, corrects=manifest_id).values_list("pk", flat=True))


def next_run_id(job: Job) -> int:
    last: int = InstanceSummary.objects.filter(job_name=job.name).aggregate(last=Max("run_id", default=0))["last"]
    return last + 1


@remembered
def job_context(execution_id: int) -> JobExecutionContext:
    return job_contexts.latest(execution_id)


def last_release(instance_id: int) -> str | None:
    """The release that ran the last attempt to have recorded one."""
    releases = ExecutionRelease.objects.filter(execution__job_instance=instance_id)
    return releases.order_by("pk").values_list("name", flat=True).last()


def stop_was_asked(execution_ids: Sequence[int]) -> bool:
    return any(db.exists(JobExecution, pk=each, status=Status.STOPPING) for each in set(execution_ids))
