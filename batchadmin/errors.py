from collections.abc import Mapping, Sequence
from typing import Any, Self

from django.utils.text import capfirst

from batchadmin.ways_forward import Abandon, AcceptChanges, ByHand, WayForward


class BatchError(Exception):
    """The base of every batchadmin error."""

    @property
    def without_flags(self) -> str | None:
        """What pages show instead, if its message has command-line flags."""
        return None


class Refusal(BatchError):
    """A request that was turned down before it changed anything.

    `cause` is a sentence that says why, and `ways_forward` are the alternatives that the operator has. `str()` joins
    them for the command line, with `hint` last. Pages call an option by its label, so a cause or a hint that mentions
    one is also given with the option's name, as `command_line_cause` or `command_line_hint`.
    """

    exit_code = 4
    instance_id: int | None = None  # the instance that was asked for, which tag_refusals() fills in
    team: str | None = None  # of the launch that was refused, which tag_team() fills in
    command_line_cause = ""
    command_line_hint = ""

    def __init__(
        self,
        cause: str = "",
        ways_forward: Sequence[WayForward] = (),
        *,
        hint: str = "",
        caused_by_instance: int | None = None,
        command_line_cause: str = "",
        command_line_hint: str = "",
    ) -> None:
        self.cause = cause
        self.ways_forward = tuple(ways_forward)
        self.hint = hint
        self.caused_by_instance = caused_by_instance  # whose status is in the way; it may be a child
        self.command_line_cause = command_line_cause
        self.command_line_hint = command_line_hint
        super().__init__(self._for_command_line())

    def _for_command_line(self) -> str:
        text = self.command_line_cause or self.cause
        hint = self.command_line_hint or self.hint
        advice = ", or ".join(filter(None, map(str, self.ways_forward)))
        if advice:
            text = f"{text.removesuffix('.')}; {advice}."
        return f"{text} {hint}" if hint else text

    def as_data(self) -> dict[str, Any]:
        return {
            "type": type(self).__name__,
            "cause": self.cause,
            "ways_forward": [way.as_data() for way in self.ways_forward],
            "hint": self.hint,
            "instance": self.instance_id,
            "caused_by_instance": self.caused_by_instance,
        }

    @staticmethod
    def from_data(data: Mapping[str, Any]) -> "Refusal":
        """Rebuilds a stored refusal for a page to show.

        A subclass's extra attributes are not restored, and a project's own subclass comes back as a plain Refusal.
        """
        kind = globals().get(data["type"], Refusal)
        refusal: Refusal = Exception.__new__(kind)
        ways = list(map(WayForward.from_data, data["ways_forward"]))
        refusal.cause, refusal.ways_forward, refusal.hint = data["cause"], tuple(ways), data["hint"]
        refusal.instance_id, refusal.caused_by_instance = data["instance"], data["caused_by_instance"]
        return refusal

    @property
    def in_words(self) -> str:
        """The refusal without the ways that the console shows as links, and so without flags or commands."""
        sentences = [self.cause]
        by_hand = [way.text for way in self.ways_forward if isinstance(way, ByHand)]
        if by_hand:
            sentences.append(f"{capfirst(', or '.join(by_hand))}.")
        if self.hint:
            sentences.append(self.hint)
        return " ".join(sentences)

    @property
    def without_flags(self) -> str | None:
        has_flags = any(way.flag and way.wording for way in self.ways_forward)
        return self.in_words if has_flags or self.command_line_cause or self.command_line_hint else None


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


class StorageUnavailable(Refusal):
    """A storage cannot be reached, or denies access. That says nothing about a file, so it is no UnreadableInput."""

    exit_code = 2


class InsideTransaction(Refusal):
    exit_code = 2


class BrokerUnavailable(Refusal):
    exit_code = 2


class JobInstanceAlreadyComplete(Refusal):
    exit_code = 3


class JobInstanceAbandoned(Refusal):
    pass


class JobNotRestartable(Refusal):
    pass


class JobChanged(JobNotRestartable):
    """The job's code has changed in a way that only a person can judge."""

    def __init__(self, changes: Sequence[str]) -> None:
        self.changes = list(changes)
        accept = AcceptChanges(tuple(changes), wording="restart with {flag}, or from the console's restart plan")
        put_back = ByHand("put the job back as it was until this instance ends")
        super().__init__(" ".join(changes), [accept, put_back, Abandon(wording="abandon the instance")])

    def _for_command_line(self) -> str:
        accept, put_back, abandon = self.ways_forward
        return f"{self.cause} If that is safe, {accept}. If it is not, {put_back}, or {abandon}."


class Overtaken(JobNotRestartable):
    """A later slot of a serial job has been written."""


class JobNotRunning(Refusal):
    pass


class StaleRequest(Refusal):
    """The state that the operator was looking at has changed since, as when another attempt has begun."""


class ManifestMismatch(Refusal):
    """The input is not the one that was pinned."""

    def __init__(
        self,
        cause: str,
        ways_forward: Sequence[WayForward] = (),
        *,
        hint: str = "",
        changed: tuple[int, str] | None = None,
        command_line_cause: str = "",
    ) -> None:
        super().__init__(cause, ways_forward, hint=hint, command_line_cause=command_line_cause)
        self.changed = changed  # when the manifest's own input has changed: its instance, and the new digest


class ManifestUndone(Refusal):
    """Its rows were asked for, but it has been undone, or is being."""


class WriterChanged(Refusal):
    """A manifest's rows were asked for, but the job's present writer cannot find them."""


class DuplicateInput(Refusal):
    """The file has been imported under another id."""


class OutcomeUnknown(Refusal):
    """A call to another system may or may not have had its effect. It also fails the step that made it."""


class ReadOnlyRepository(Refusal):
    pass


class Purged(Refusal):
    pass


class NoSuchFile(Refusal):
    exit_code = 2


class FileUnavailable(Refusal):
    """One of an instance's files is gone, cannot be read, or has other bytes than were recorded."""


class AwaitingApproval(Refusal):
    pass


class ApprovalRefused(Refusal):
    pass


class NotAuthenticated(Refusal):
    """A request to the HTTP API has no token that is valid."""


class IdempotencyKeyReused(Refusal):
    pass


class NotPermitted(Refusal):
    """The user may see the job, but not do this to it."""


class PathNotAllowed(Refusal):
    pass


class CorrectionRefused(Refusal):
    pass


class SyncRefused(Refusal):
    pass


class UndoRefused(Refusal):
    pass


class JobExecutionAlreadyRunning(Refusal):
    exit_code = 6


class StartLimitExceeded(BatchError):
    pass


class SkipLimitExceeded(BatchError):
    pass


class ChildJobFailed(BatchError):
    """Its `__cause__` is what failed the child."""

    def __init__(self, message: str = "", without_flags: str | None = None) -> None:
        super().__init__(message)
        self._without_flags = without_flags

    @property
    def without_flags(self) -> str | None:
        return self._without_flags


class FlowFailed(BatchError):
    """The flow ended in failure although no step failed, as at a Fail transition."""


class WorkerLost(BatchError):
    """Recorded on an execution whose process died or went silent."""


class OwnershipLost(BatchError):
    """Raised in a worker that was declared lost, so that it commits nothing more."""


class RecordError(BatchError):
    """Why one record was rejected."""

    lacks_parent = False  # it refers to a row that does not exist, or not yet
    sought_parent: tuple[str, str] | None = None  # the field by which that row was looked up, and the value

    def for_lack_of_parent(self, sought: tuple[str, str] | None = None) -> Self:
        self.lacks_parent = True
        self.sought_parent = sought
        return self


class BadValue(RecordError):
    pass


class UntrustedCell(BadValue):
    """A workbook's cell whose text may not be its value, as after a formula's error."""


class RecordConflict(RecordError, Refusal):
    """A key is already stored with other content. It rejects the record, or refuses a correction without amend."""


class ConstraintViolation(RecordError):
    pass


class RecordRejected(RecordError):
    """The job's own code called `run.reject`."""
