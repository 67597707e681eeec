"""The read side of the console and the command line: plain values, so that neither writes a query."""

from batchadmin.queries.attempts import Attempt
from batchadmin.queries.attention import Attention, attention
from batchadmin.queries.corrected_children import CorrectedChild, UndoneChild
from batchadmin.queries.files import InstanceFile, files_of
from batchadmin.queries.instance_detail import InstanceDetail, instance_detail
from batchadmin.queries.instance_list import (
    AWAITING_APPROVAL,
    BEING_UNDONE,
    COUNT_LIMIT,
    INPUT_CHANGED,
    OUTCOME_UNKNOWN,
    QUEUED,
    SUPERSEDED,
    UNKNOWN,
    WORKER_LOST,
    InstanceRow,
    Listing,
    TabCount,
    count_by_status,
    instance_rows,
    list_instances,
    rows_of_relatives,
)
from batchadmin.queries.jobs import AttachedJob, JobHistory, JobRow, job_history, job_rows
from batchadmin.queries.manifests_and_audit import ActionSearch, list_actions, list_manifests
from batchadmin.queries.progress import Progress, progress_of
from batchadmin.queries.search import UNDONE, Search
from batchadmin.queries.shown_errors import with_shown_errors
from batchadmin.queries.stopping import effect_of_stop
from batchadmin.queries.stopping_records import look_up_record

__all__ = [
    "AWAITING_APPROVAL",
    "BEING_UNDONE",
    "COUNT_LIMIT",
    "INPUT_CHANGED",
    "OUTCOME_UNKNOWN",
    "QUEUED",
    "SUPERSEDED",
    "UNDONE",
    "UNKNOWN",
    "WORKER_LOST",
    "ActionSearch",
    "AttachedJob",
    "Attempt",
    "Attention",
    "CorrectedChild",
    "InstanceDetail",
    "InstanceFile",
    "InstanceRow",
    "JobHistory",
    "JobRow",
    "Listing",
    "Progress",
    "Search",
    "TabCount",
    "UndoneChild",
    "attention",
    "count_by_status",
    "effect_of_stop",
    "files_of",
    "instance_detail",
    "instance_rows",
    "job_history",
    "job_rows",
    "list_actions",
    "list_instances",
    "list_manifests",
    "look_up_record",
    "progress_of",
    "rows_of_relatives",
    "with_shown_errors",
]
