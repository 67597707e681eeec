"""The read side of the console and the command line: plain values, so that neither writes a query."""

from batchadmin.engine.overview.attention import Attention, attention
from batchadmin.engine.overview.detail import Attempt, InstanceDetail, instance_detail
from batchadmin.engine.overview.jobs import ForeignJob, JobHistory, JobRow, job_history, job_rows
from batchadmin.engine.overview.progress import Progress, progress_of
from batchadmin.engine.overview.registers import list_actions, list_manifests
from batchadmin.engine.overview.rows import (
    COUNT_LIMIT,
    INPUT_CHANGED,
    OUTCOME_UNKNOWN,
    QUEUED,
    SUPERSEDED,
    UNKNOWN,
    WORKER_LOST,
    InstanceRow,
    Search,
    count_by_status,
    instance_rows,
    list_instances,
)

__all__ = [
    "COUNT_LIMIT",
    "INPUT_CHANGED",
    "OUTCOME_UNKNOWN",
    "QUEUED",
    "SUPERSEDED",
    "UNKNOWN",
    "WORKER_LOST",
    "Attempt",
    "Attention",
    "ForeignJob",
    "InstanceDetail",
    "InstanceRow",
    "JobHistory",
    "JobRow",
    "Progress",
    "Search",
    "attention",
    "count_by_status",
    "instance_detail",
    "instance_rows",
    "job_history",
    "job_rows",
    "list_actions",
    "list_instances",
    "list_manifests",
    "progress_of",
]
