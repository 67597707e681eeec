from batchadmin.repository.models.own import Action, Checkpoint, Failure, InstanceSummary, Lease, Manifest, Reject
from batchadmin.repository.models.spring import (
    JobExecution,
    JobExecutionContext,
    JobExecutionParameter,
    JobInstance,
    Status,
    StepExecution,
    StepExecutionContext,
)

__all__ = [
    "Action",
    "Checkpoint",
    "Failure",
    "InstanceSummary",
    "JobExecution",
    "JobExecutionContext",
    "JobExecutionParameter",
    "JobInstance",
    "Lease",
    "Manifest",
    "Reject",
    "Status",
    "StepExecution",
    "StepExecutionContext",
]
