from django import db
from django.db.transaction import TransactionManagementError


class BatchError(Exception):
    """The base of every batchadmin error."""


class Refusal(BatchError):
    """A request that was turned down before it changed anything."""

    exit_code = 4
    instance_id: int | None = None


class InvalidJobDefinition(Refusal):
    exit_code = 2


class InvalidJobParameters(Refusal):
    exit_code = 2


class NoSuchJob(Refusal):
    exit_code = 2


class NoSuchInstance(Refusal):
    exit_code = 2


class NoSuchRepository(Refusal):
    exit_code = 2


class UnreadableInput(Refusal):
    exit_code = 2


class SourceMissing(UnreadableInput):
    pass


class DatabaseUnavailable(Refusal):
    exit_code = 2


class BrokerUnavailable(Refusal):
    exit_code = 2


class JobInstanceAlreadyComplete(Refusal):
    exit_code = 3


class JobInstanceAbandoned(Refusal):
    pass


class JobNotRestartable(Refusal):
    pass


class JobNotRunning(Refusal):
    pass


class StaleRequest(Refusal):
    """The operator decided on the strength of an attempt that is no longer the latest."""


class ManifestMismatch(Refusal):
    """The input is not the one that was pinned."""

    def __init__(self, message: str, changed: tuple[int, str] | None = None) -> None:
        super().__init__(message)
        self.changed = changed  # when the manifest's own input has changed: its instance, and the new digest


class DuplicateInput(Refusal):
    """The file has been imported under another id."""


class OutcomeUnknown(Refusal):
    """A call to another system may or may not have had its effect. It also fails the step that made it."""


class ReadOnlyRepository(Refusal):
    pass


class Purged(Refusal):
    pass


class PathNotAllowed(Refusal):
    pass


class CorrectionRefused(Refusal):
    pass


class JobExecutionAlreadyRunning(Refusal):
    exit_code = 6


class StartLimitExceeded(BatchError):
    pass


class SkipLimitExceeded(BatchError):
    pass


class ChildJobFailed(BatchError):
    pass


class FlowFailed(BatchError):
    """The flow ended in failure although no step failed, as at a Fail transition."""


class WorkerLost(BatchError):
    """Recorded on an execution whose process died or went silent."""


class OwnershipLost(BatchError):
    """Raised in a worker that was declared lost, so that it commits nothing more."""


class RecordError(BatchError):
    """Why one record was rejected."""


class BadValue(RecordError):
    pass


class RecordConflict(RecordError, Refusal):
    """A key is already stored with other content. It rejects the record, or refuses a correction without amend."""


class ConstraintViolation(RecordError):
    pass


class RecordRejected(RecordError):
    """The job's own code called `run.reject`."""


def is_no_records_fault(error: BaseException) -> bool:
    """Even `skip=Exception` must not turn an outage, or a mistake in the job, into rejects."""
    ours = isinstance(error, BatchError) and not isinstance(error, RecordError)
    outages = (db.OperationalError, db.InterfaceError, db.ProgrammingError, db.NotSupportedError, MemoryError)
    is_broken_savepoint = isinstance(error, TransactionManagementError)
    return ours or (isinstance(error, outages) and not is_broken_savepoint)
