"""Restartable batch jobs for Django. Everything a job author needs is importable from here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from batchadmin.definition.approval import Approval
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.composites import FlowStep, JobStep, Split, forward
from batchadmin.definition.external import ExternalStep
from batchadmin.definition.job import Job
from batchadmin.definition.manifests import FileManifest, QueryManifest
from batchadmin.definition.parameters import SourceField, TargetField
from batchadmin.definition.registry import register
from batchadmin.definition.retry import Retry
from batchadmin.definition.schedule import Schedule
from batchadmin.definition.steps import AGAIN, Decision, TaskStep
from batchadmin.definition.transitions import End, Fail, GiveUp, Stop
from batchadmin.errors import (
    AwaitingApproval,
    BatchError,
    BrokerUnavailable,
    ChildJobFailed,
    CorrectionRefused,
    DuplicateInput,
    InsideTransaction,
    InvalidJobDefinition,
    InvalidJobParameters,
    JobChanged,
    JobExecutionAlreadyRunning,
    JobInstanceAbandoned,
    JobInstanceAlreadyComplete,
    JobNotRestartable,
    ManifestMismatch,
    OutcomeUnknown,
    RecordConflict,
    Refusal,
    SkipLimitExceeded,
    SourceMissing,
    StartLimitExceeded,
    StorageUnavailable,
    SyncRefused,
    UndoRefused,
    UnreadableInput,
)
from batchadmin.items.files.declarations import Children, ControlRecord
from batchadmin.items.files.formats.base import Format
from batchadmin.items.files.reader import CsvReader, FileReader, FixedWidthReader, JsonLinesReader, XlsxReader
from batchadmin.items.files.writer import CsvWriter, JsonLinesWriter
from batchadmin.items.files.xlsx_writing.writer import XlsxWriter
from batchadmin.items.protocols import Outcomes, Reader, Writer, WriterStart, WriteSession
from batchadmin.items.stored_rows import ManifestRows, StoredRow
from batchadmin.items.sync import Sync
from batchadmin.items.tables.reader import QuerySetReader
from batchadmin.items.tables.writer import ModelWriter

if TYPE_CHECKING:
    from batchadmin.engine.delivery.senders import wait_for_alerts
    from batchadmin.engine.steps.run import Run
    from batchadmin.operations import enqueue, launch, undo
    from batchadmin.repository.manifests import correction_chain
    from batchadmin.repository.results import Result

__all__ = [
    "AGAIN",
    "Approval",
    "AwaitingApproval",
    "BatchError",
    "BrokerUnavailable",
    "ChildJobFailed",
    "Children",
    "ChunkStep",
    "ControlRecord",
    "CorrectionRefused",
    "CsvReader",
    "CsvWriter",
    "Decision",
    "DuplicateInput",
    "End",
    "ExternalStep",
    "Fail",
    "FileManifest",
    "FileReader",
    "FixedWidthReader",
    "FlowStep",
    "Format",
    "GiveUp",
    "InsideTransaction",
    "InvalidJobDefinition",
    "InvalidJobParameters",
    "Job",
    "JobChanged",
    "JobExecutionAlreadyRunning",
    "JobInstanceAbandoned",
    "JobInstanceAlreadyComplete",
    "JobNotRestartable",
    "JobStep",
    "JsonLinesReader",
    "JsonLinesWriter",
    "ManifestMismatch",
    "ManifestRows",
    "ModelWriter",
    "OutcomeUnknown",
    "Outcomes",
    "QueryManifest",
    "QuerySetReader",
    "Reader",
    "RecordConflict",
    "Refusal",
    "Result",
    "Retry",
    "Run",
    "Schedule",
    "SkipLimitExceeded",
    "SourceField",
    "SourceMissing",
    "Split",
    "StartLimitExceeded",
    "Stop",
    "StorageUnavailable",
    "StoredRow",
    "Sync",
    "SyncRefused",
    "TargetField",
    "TaskStep",
    "UndoRefused",
    "UnreadableInput",
    "WriteSession",
    "Writer",
    "WriterStart",
    "XlsxReader",
    "XlsxWriter",
    "correction_chain",
    "enqueue",
    "forward",
    "launch",
    "register",
    "undo",
    "wait_for_alerts",
]

# Django imports this package before models may be imported.
_NEEDS_MODELS = {
    "enqueue": "operations",
    "launch": "operations",
    "undo": "operations",
    "wait_for_alerts": "engine.delivery.senders",
    "Run": "engine.steps.run",
    "Result": "repository.results",
    "correction_chain": "repository.manifests",
}


def __getattr__(name: str) -> Any:
    if name not in _NEEDS_MODELS:
        raise AttributeError(f"module 'batchadmin' has no attribute {name!r}")
    return getattr(import_module(f"batchadmin.{_NEEDS_MODELS[name]}"), name)
