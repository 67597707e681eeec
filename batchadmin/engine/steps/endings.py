"""The two ways in which a flow unwinds before its end, and what is stored of a failure."""

import sysconfig
import textwrap
import traceback
from collections.abc import Sequence
from copy import copy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from django.utils.text import capfirst

from batchadmin.errors import BatchError, ChildJobFailed, OutcomeUnknown, SkipLimitExceeded, StorageUnavailable
from batchadmin.repository.models import Failure, Reject
from batchadmin.text import storable, text_of
from batchadmin.ways_forward import Settle

_LONGEST_ERROR = 100_000
_LONGEST_TEXT = 1000
SHOWN_RECORDS = 20
_SHOWN_FRAMES = 4
_LIBRARIES = (str(Path(__file__).parents[2]) + "/", *(sysconfig.get_path(name) for name in ("stdlib", "purelib")), "<")


@dataclass(frozen=True)
class RecordsAtFault:
    """The records that caused an error. It is stored as a failure's `blame`, under these names."""

    step: str
    count: int
    records: list[dict[str, str]]  # the first few
    remedy: dict[str, Any] | None  # the options with which a restart would reject them

    @classmethod
    def of(cls, step: str, rejects: Sequence[Reject], remedy: dict[str, Any]) -> "RecordsAtFault":
        records = [
            {
                "place": str(each),
                "reason": f"{each.error_type}: {each.reason}"[:_LONGEST_TEXT],
                "text": each.text[:_LONGEST_TEXT],
            }
            for each in rejects[:SHOWN_RECORDS]
        ]
        return cls(step, len(rejects), records, remedy)

    @property
    def as_too_many(self) -> str:
        """The message for pages, which offer a button where the command line names an option."""
        first = self.records[0]
        reason = first["reason"].rstrip(".")
        if self.count == 1:
            return f"{capfirst(first['place'])} is one more bad record than is allowed. {reason}."
        return f"There are {self.count:,} more bad records than are allowed. The first is {first['place']}. {reason}."


class Stopped(Exception):
    def __init__(self, pauses: Sequence[tuple[int, str]] = ()) -> None:
        self.pauses = pauses  # the Stop transitions that led here, each with its instance; none when someone asked


class Relayed(BatchError):
    """Stands for an error that another process recorded."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(str(failure))
        self.failure = failure


class Failed(Exception):
    def __init__(self, error: BaseException, *, final: bool = False, at_fault: RecordsAtFault | None = None) -> None:
        self.error = error
        # No transition may handle a final one. After an outage, a fallback would give up work that a restart can do.
        self.final = final or _is_storage_outage(error)
        self.at_fault = at_fault
        self.step_id: int | None = None  # the innermost of this job's steps that it has failed

    def passed_on(self, *, final: bool) -> "Failed":
        failed = Failed(self.error, final=final, at_fault=self.at_fault)
        failed.step_id = self.step_id
        return failed

    def as_failure(self) -> Failure:
        error = self.error
        blame = asdict(self.at_fault) if self.at_fault else None
        if isinstance(error, Relayed):
            failure = copy(error.failure)
            failure.blame = blame
            failure.failed_step_id = self.step_id
            return failure
        failure = Failure(error_type=type(error).__name__, message=text_of(error, _LONGEST_ERROR), blame=blame)
        failure.failed_step_id = self.step_id
        failure.doubtful_instance_id = _doubtful_instance(error)
        traced: BaseException | None = error
        if in_words := self._without_flags():
            failure.with_flags = failure.message
            failure.message = text_of(in_words, _LONGEST_ERROR)
            while isinstance(traced, BatchError):  # ours need no traceback, which would repeat their flags
                traced = traced.__cause__
        if traced is not None and traced.__traceback__:
            failure.traceback = storable("".join(traceback.format_exception(traced))[:_LONGEST_ERROR])
            failure.project_frames = storable(_project_frames(traced))
        return failure

    def _without_flags(self) -> str | None:
        if isinstance(self.error, SkipLimitExceeded) and self.at_fault:
            return self.at_fault.as_too_many
        return self.error.without_flags if isinstance(self.error, BatchError) else None


def _is_storage_outage(error: BaseException) -> bool:
    if isinstance(error, Relayed):
        return error.failure.error_type == StorageUnavailable.__name__
    return isinstance(error, StorageUnavailable)


def _doubtful_instance(error: BaseException | None) -> int | None:
    """The instance whose call the error says is in doubt, which may be a child at any depth."""
    while isinstance(error, ChildJobFailed):
        error = error.__cause__
    if not isinstance(error, OutcomeUnknown):
        return None
    return next((way.instance for way in error.ways_forward if isinstance(way, Settle)), None)


def _project_frames(error: BaseException) -> str:
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_LIBRARIES)]
    return textwrap.dedent("".join(traceback.format_list(own[-_SHOWN_FRAMES:]))).rstrip()
