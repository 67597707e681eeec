from batchadmin.repository.models.alerts import Alert, Delivery
from batchadmin.repository.models.api import ApiToken, KeyedRequest
from batchadmin.repository.models.approvals import ApprovalRequest
from batchadmin.repository.models.bulk import BulkReport
from batchadmin.repository.models.launching import LaunchCheck, SavedLayout, Upload
from batchadmin.repository.models.outputs import DraftPiece, Output
from batchadmin.repository.models.records import Amendment, Export, Intent, LedgerPage, Manifest, Reject, SyncMark
from batchadmin.repository.models.schedules import SchedulerHeartbeat, ScheduleState, Slot
from batchadmin.repository.models.spring import (
    JobExecution,
    JobExecutionContext,
    JobExecutionParameter,
    JobInstance,
    Status,
    StepExecution,
    StepExecutionContext,
)
from batchadmin.repository.models.state import (
    Action,
    BaseLease,
    Checkpoint,
    ChildLink,
    ExecutionRelease,
    Failure,
    InstanceSummary,
    JobContextVersion,
    Lease,
    Partition,
    PartitionLease,
    Preparation,
    RunLog,
)

__all__ = [
    "Action",
    "Alert",
    "Amendment",
    "ApiToken",
    "ApprovalRequest",
    "BaseLease",
    "BulkReport",
    "Checkpoint",
    "ChildLink",
    "Delivery",
    "DraftPiece",
    "ExecutionRelease",
    "Export",
    "Failure",
    "InstanceSummary",
    "Intent",
    "JobContextVersion",
    "JobExecution",
    "JobExecutionContext",
    "JobExecutionParameter",
    "JobInstance",
    "KeyedRequest",
    "LaunchCheck",
    "Lease",
    "LedgerPage",
    "Manifest",
    "Output",
    "Partition",
    "PartitionLease",
    "Preparation",
    "Reject",
    "RunLog",
    "SavedLayout",
    "ScheduleState",
    "SchedulerHeartbeat",
    "Slot",
    "Status",
    "StepExecution",
    "StepExecutionContext",
    "SyncMark",
    "Upload",
]
