import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, BinaryIO

from batchadmin.definition.job import Job
from batchadmin.definition.transitions import COMPLETED
from batchadmin.engine.run_log import CapturedLog, RunLogger
from batchadmin.errors import BatchError, RecordError, RecordRejected
from batchadmin.items.tables.matching import Amending
from batchadmin.manifests.files import pinned_file
from batchadmin.repository import instances, manifests, steps
from batchadmin.repository.counts import Counts
from batchadmin.repository.models import InstanceSummary, Manifest
from batchadmin.repository.results import ManifestResult, Result, result_of

if TYPE_CHECKING:
    from batchadmin.engine.chunks.outcomes import ChunkOutcomes


@dataclass(eq=False)
class Run:
    """What a task, reader, processor or writer knows about the work it is part of."""

    job: Job
    step: str
    instance_id: int
    execution_id: int
    params: Mapping[str, Any]
    context: dict[str, Any]
    job_context: dict[str, Any]
    _manifest: Manifest | None = field(repr=False)
    exit_code: str = COMPLETED  # what the step's transitions will match, if it completes
    partition: Any = None  # its value, in a step whose partitions are a list
    _numbering: str = field(default="", repr=False)  # a partition's name, if it numbers its records by itself
    _verdicts: "ChunkOutcomes | None" = field(default=None, repr=False)
    _corrects: str | None = field(default=None, repr=False)  # what the launch asked for, to pass on to children
    _replaces: int | None = field(default=None, repr=False)
    _amend: bool = field(default=False, repr=False)
    _accepted_changes: Sequence[str] = field(default=(), repr=False)
    _amending: Amending | None = field(default=None, repr=False)
    _captured: CapturedLog | None = field(default=None, repr=False)
    _written_models: set[type] = field(default_factory=set, repr=False)  # by a ModelWriter in the job's own code
    _met_rows: bool = field(default=False, repr=False)  # in the last chunk, so that the next will probably too
    _read_ahead: Callable[[], None] = field(default=lambda: None, repr=False)
    _reading_history: Callable[[], AbstractContextManager[None]] = field(default=nullcontext, repr=False)
    _rehearsal: bool = field(default=False, repr=False)

    @classmethod
    def of(
        cls,
        job: Job,
        step: str,
        summary: InstanceSummary | None,
        params: Mapping[str, Any],
        context: dict[str, Any],
        unsaved: Manifest | None = None,
    ) -> "Run":
        """Without a summary, the instance does not exist yet, and its manifest is `unsaved`."""
        return cls(
            job=job,
            step=step,
            instance_id=summary.pk if summary else 0,
            execution_id=summary.last_execution_id if summary else 0,
            params=MappingProxyType({**dict.fromkeys([*job.identity_fields, *job.option_fields]), **params}),
            context=context,
            job_context=instances.job_context(summary.last_execution_id).decode() if summary else {},
            _manifest=manifests.of_instance(summary.pk) if summary else unsaved,
            _corrects=summary.corrects if summary else None,
            _replaces=summary.replaces_id if summary else None,
            _amend=summary.amend if summary else False,
            _accepted_changes=(summary and summary.accepted_changes) or (),
        )

    @cached_property
    def log(self) -> logging.LoggerAdapter:
        return RunLogger(f"batchadmin.{self.job.name}.{self.step}", self._captured, **self._where)

    @property
    def _where(self) -> dict[str, Any]:
        return {"job": self.job.name, "instance": self.instance_id, "execution": self.execution_id, "step": self.step}

    @property
    def manifest(self) -> ManifestResult:
        return ManifestResult.of(self._pinned())

    @property
    def corrected(self) -> list[str]:
        """The ids of the manifests that this one corrects, directly or not. The original comes first."""
        return [each.manifest_id for each in manifests.ancestors(self._pinned())]

    def open_source(self) -> BinaryIO:
        """The manifest's file. Reading raises ManifestMismatch rather than return a changed byte."""
        if not self._pinned().is_file:
            raise BatchError(f"{self.job.name} pins a queryset, so it has no file to open.")
        return pinned_file(self._pinned()).open()

    def totals(self, step: str) -> Counts:
        """What a step has committed, over all attempts since it last started from zero."""
        history = self._history(step)
        return history.totals if history else Counts()

    def child(self, step: str) -> Result:
        """The last attempt of the instance that a JobStep launched."""
        history = self._history(step)
        if history is None or history.child is None:
            raise BatchError(f"Step {step} has launched no child job.")
        with self._reading_history():
            return result_of(instances.get(history.child).last_execution_id)

    def reject(self, item: Any, reason: str | Exception) -> None:
        """Stores the record as a reject, with its chunk. It counts towards `max_rejects`."""
        self._chunk().reject(item, reason if isinstance(reason, RecordError) else RecordRejected(reason))

    def already_present(self, item: Any) -> None:
        """Counts the record as already present, not as written."""
        self._chunk().already_present(item)

    def _amending_by(self, writer: object) -> Amending | None:
        """Only the step's own writer may change stored rows."""
        return self._amending if getattr(self.job.step_named(self.step), "writer", None) is writer else None

    def _record_name(self, record: int) -> str:
        """As the option `reject_records` lists it."""
        return f"{self._numbering or self.step}:{record}"

    def _history(self, step: str) -> steps.StepHistory | None:
        if step not in self.job.step_names:
            raise BatchError(f"{self.job.name} has no step {step!r}; it has {', '.join(self.job.step_names)}.")
        with self._reading_history():
            return steps.history(self.instance_id).get(step)

    def _pinned(self) -> Manifest:
        if self._manifest is None:
            raise BatchError(f"{self.job.name} has no manifest; add manifest=FileManifest(...) to it.")
        return self._manifest

    def _chunk(self) -> "ChunkOutcomes":
        if self._verdicts is None:
            raise BatchError("Only a processor or a writer can reject a record or report it as present.")
        return self._verdicts
