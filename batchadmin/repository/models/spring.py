"""Spring Batch 6's six tables. Add indexes freely, columns never."""

from typing import Any

from django.db import models

from batchadmin import typed_json
from batchadmin.repository.fields import FixedCharField, UtcTimestampField
from batchadmin.repository.models.base import RepositoryModel

TEXT_LENGTH = 2500


class Status(models.TextChoices):
    STARTING = "STARTING"
    STARTED = "STARTED"
    STOPPING = "STOPPING"
    STOPPED = "STOPPED"
    FAILED = "FAILED"
    COMPLETED = "COMPLETED"
    ABANDONED = "ABANDONED"


RUNNING = (Status.STARTING, Status.STARTED, Status.STOPPING)
RESUMABLE = (Status.FAILED, Status.STOPPED)
FINISHED = (Status.COMPLETED, Status.ABANDONED)


class JobInstance(RepositoryModel):
    id = models.BigAutoField(primary_key=True, db_column="job_instance_id")
    version = models.BigIntegerField(null=True, default=0)
    job_name = models.CharField(max_length=100)
    job_key = models.CharField(max_length=32)

    class Meta(RepositoryModel.Meta):
        db_table = "batch_job_instance"
        constraints = [models.UniqueConstraint(fields=["job_name", "job_key"], name="job_inst_un")]
        permissions = [
            ("operate_jobinstance", "Can launch, restart, stop and abandon job instances"),
            ("approve_jobinstance", "Can approve and decline what waits for approval"),
        ]

    def __str__(self) -> str:
        return f"{self.job_name} instance {self.pk}"


class Execution(RepositoryModel):
    create_time = UtcTimestampField()
    start_time = UtcTimestampField(null=True)
    end_time = UtcTimestampField(null=True)
    status = models.CharField(max_length=10, null=True, choices=Status)
    exit_code = models.CharField(max_length=TEXT_LENGTH, null=True)
    exit_message = models.CharField(max_length=TEXT_LENGTH, null=True, default="")
    last_updated = UtcTimestampField(null=True)

    class Meta(RepositoryModel.Meta):
        abstract = True


class JobExecution(Execution):
    id = models.BigAutoField(primary_key=True, db_column="job_execution_id")
    version = models.BigIntegerField(null=True, default=0)
    job_instance = models.ForeignKey(JobInstance, models.PROTECT, related_name="executions")

    class Meta(Execution.Meta):
        db_table = "batch_job_execution"

    def __str__(self) -> str:
        return f"execution {self.pk}"


class JobExecutionParameter(RepositoryModel):
    pk = models.CompositePrimaryKey("job_execution_id", "parameter_name")
    job_execution = models.ForeignKey(JobExecution, models.PROTECT, related_name="parameters", db_index=False)
    parameter_name = models.CharField(max_length=100)
    parameter_type = models.CharField(max_length=100)
    parameter_value = models.CharField(max_length=TEXT_LENGTH, null=True)
    identifying = FixedCharField(max_length=1)

    class Meta(RepositoryModel.Meta):
        db_table = "batch_job_execution_params"

    def __str__(self) -> str:
        return f"{self.parameter_name}={self.parameter_value}"


class StepExecution(Execution):
    id = models.BigAutoField(primary_key=True, db_column="step_execution_id")
    version = models.BigIntegerField(default=0)
    step_name = models.CharField(max_length=100)
    job_execution = models.ForeignKey(JobExecution, models.PROTECT, related_name="steps")
    commit_count = models.BigIntegerField(null=True, default=0)
    read_count = models.BigIntegerField(null=True, default=0)
    filter_count = models.BigIntegerField(null=True, default=0)
    write_count = models.BigIntegerField(null=True, default=0)
    read_skip_count = models.BigIntegerField(null=True, default=0)
    write_skip_count = models.BigIntegerField(null=True, default=0)
    process_skip_count = models.BigIntegerField(null=True, default=0)
    rollback_count = models.BigIntegerField(null=True, default=0)

    class Meta(Execution.Meta):
        db_table = "batch_step_execution"

    def __str__(self) -> str:
        return f"{self.step_name} in execution {self.job_execution_id}"


class Context(RepositoryModel):
    short_context = models.CharField(max_length=TEXT_LENGTH)
    serialized_context = models.TextField(null=True)

    class Meta(RepositoryModel.Meta):
        abstract = True

    @staticmethod
    def columns(text: str) -> dict[str, str | None]:
        """Spring Batch's split: a long context goes whole into the second column."""
        if len(text) <= TEXT_LENGTH:
            return {"short_context": text, "serialized_context": None}
        return {"short_context": text[: TEXT_LENGTH - 8] + " ...", "serialized_context": text}

    @property
    def text(self) -> str:
        return self.serialized_context or self.short_context

    def decode(self) -> dict[str, Any]:
        return dict(typed_json.loads(self.text))


class JobExecutionContext(Context):
    job_execution = models.OneToOneField(JobExecution, models.PROTECT, primary_key=True, related_name="context")

    class Meta(Context.Meta):
        db_table = "batch_job_execution_context"

    def __str__(self) -> str:
        return f"context of execution {self.pk}"


class StepExecutionContext(Context):
    step_execution = models.OneToOneField(StepExecution, models.PROTECT, primary_key=True, related_name="context")

    class Meta(Context.Meta):
        db_table = "batch_step_execution_context"

    def __str__(self) -> str:
        return f"context of step execution {self.pk}"
