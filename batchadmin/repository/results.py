"""What happened in an execution, as plain values. These fields are the command line's JSON."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

from django.db.models import Prefetch

from batchadmin.repository import manifests
from batchadmin.repository.counts import Counts
from batchadmin.repository.models import JobExecution, Manifest, StepExecution
from batchadmin.repository.step_history import child_of, partition_of


@dataclass(frozen=True)
class ErrorResult:
    type: str
    message: str


@dataclass(frozen=True)
class ManifestResult:
    id: str
    version: str
    count: int | None
    sha256: str
    corrects: str | None
    mends: str | None
    left_out: list[dict[str, Any]]
    unused_columns: list[str]
    controls: list[dict[str, str]]

    @classmethod
    def of(cls, manifest: Manifest) -> "ManifestResult":
        return cls(
            manifest.manifest_id,
            manifest.version,
            manifest.record_count,
            manifest.sha256,
            manifest.corrected.manifest_id if manifest.corrected else None,
            manifest.mends.manifest_id if manifest.mends else None,
            manifest.left_out,
            manifest.unused_columns,
            manifest.controls,
        )


@dataclass(frozen=True, kw_only=True)
class StepResult(Counts):
    name: str
    status: str
    exit_code: str
    error: str | None
    child: int | None  # the instance that a JobStep ran
    position: int
    total: int | None
    started_at: datetime | None
    ended_at: datetime | None
    partitions: list["StepResult"]  # their counts are in the step's too

    @classmethod
    def of_execution(cls, execution: JobExecution) -> list["StepResult"]:
        steps = []
        partitions = defaultdict(list)
        for step in execution.steps.all():
            if partition := partition_of(step):
                partitions[partition.whole_id].append(cls._of(step, partitions=[]))
            else:
                steps.append(step)
        return [cls._of(step, partitions[step.pk]) for step in steps]

    @classmethod
    def _of(cls, step: StepExecution, partitions: list["StepResult"]) -> "StepResult":
        return cls(
            name=step.step_name,
            status=str(step.status),
            exit_code=str(step.exit_code),
            error=step.exit_message or None,
            child=child_of(step),
            position=step.checkpoint.position,
            total=step.checkpoint.total,
            started_at=step.start_time,
            ended_at=step.end_time,
            partitions=partitions,
            **asdict(Counts.of(step)),
        )


@dataclass(frozen=True)
class Result:
    job: str | None
    instance: int | None
    execution: int | None
    status: str
    error: ErrorResult | None
    manifest: ManifestResult | None
    steps: list[StepResult]
    exit_code: str | None = None


def manifest_result(instance_id: int | None) -> ManifestResult | None:
    if instance_id is None:
        return None
    manifest = manifests.light().filter(pk=instance_id).first()
    return ManifestResult.of(manifest) if manifest else None


def executions_with_steps(limit: int, **filters: int) -> list[JobExecution]:
    """Newest first."""
    related = StepExecution.objects.select_related("checkpoint", "child_link", "partition").defer("partition__log")
    steps = Prefetch("steps", related.order_by("id"))
    rows = JobExecution.objects.filter(**filters).select_related("job_instance", "failure")
    return list(rows.prefetch_related(steps).order_by("-id")[:limit])


def result_of(execution_id: int) -> Result:
    (execution,) = executions_with_steps(1, pk=execution_id)
    failure = getattr(execution, "failure", None)
    return Result(
        job=execution.job_instance.job_name,
        instance=execution.job_instance_id,
        execution=execution.pk,
        status=str(execution.status),
        error=ErrorResult(failure.error_type, failure.with_flags or failure.message) if failure else None,
        manifest=manifest_result(execution.job_instance_id),
        steps=StepResult.of_execution(execution),
        exit_code=execution.exit_code,
    )
