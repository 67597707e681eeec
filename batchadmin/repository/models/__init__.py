from batchadmin.repository.models.own import (
    Action,
    Checkpoint,
    ChildLink,
    Failure,
    InstanceSummary,
    Lease,
    Manifest,
    Reject,
)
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
    "ChildLink",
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
