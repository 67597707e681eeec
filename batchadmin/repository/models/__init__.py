from batchadmin.repository.models.own import (
    Action,
    Checkpoint,
    ChildLink,
    Failure,
    InstanceSummary,
    Lease,
    RunLog,
)
from batchadmin.repository.models.records import Amendment, Intent, LedgerPage, Manifest, Reject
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
    "Amendment",
    "Checkpoint",
    "ChildLink",
    "Failure",
    "InstanceSummary",
    "Intent",
    "JobExecution",
    "JobExecutionContext",
    "JobExecutionParameter",
    "JobInstance",
    "Lease",
    "LedgerPage",
    "Manifest",
    "Reject",
    "RunLog",
    "Status",
    "StepExecution",
    "StepExecutionContext",
]
