import logging
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, BinaryIO, Protocol

from django.db.models import QuerySet

from batchadmin.definition.job import Job
from batchadmin.definition.registry import find_job, get_job
from batchadmin.definition.transitions import COMPLETED
from batchadmin.engine.run_log import CapturedLog, RunLogger
from batchadmin.engine.steps import outputs
from batchadmin.errors import BatchError
from batchadmin.items.protocols import Outcomes
from batchadmin.manifests.files import pinned_file
from batchadmin.manifests.rows import rows_of
from batchadmin.repository import instances, loads, manifests, permitted, step_history
from batchadmin.repository.counts import Counts
from batchadmin.repository.models import InstanceSummary, Manifest, Output
from batchadmin.repository.results import ManifestResult, Result, result_of
from batchadmin.teams import NO_TEAM


class OpenChunk(Protocol):
    """The chunk that a processor or writer is working on."""

    def reject(self, item: Any, reason: str | Exception) -> None: ...

    def already_present(self, item: Any) -> None: ...

    def of_items(self, items: Sequence[Any]) -> Outcomes: ...


@dataclass
class RunState:
    """What the engine keeps with a run. A job's code has no use for it."""

    manifest: Manifest | None = None
    # What the launch asked for, which its children inherit.
    corrects: str | None = None
    replaces: int | None = None
    amend: bool = False
    missing: str = ""
    accepted_changes: Sequence[str] = ()
    team: str = NO_TEAM

    is_dry_run: bool = False
    is_judged_for_undo: bool = False  # so it may select the rows of a manifest that is being undone
    has_opened_source: bool = False
    has_used_rows_of: bool = False
    unchanged_records: Container[int] = ()  # by number, those of a correction that equal a row without a key
    partition_name: str = ""  # of a partition that numbers its records by itself
    captured_log: CapturedLog | None = None
    chunk: OpenChunk | None = None
    attachments: dict[str, Output] | None = None  # by name, while a task is being called
    reading_history: Callable[[], AbstractContextManager[None]] = nullcontext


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
    state: RunState = field(repr=False)
    exit_code: str = COMPLETED  # what the step's transitions will match, if it completes
    partition: Any = None  # its value, in a step whose partitions are a list

    @classmethod
    def of(
        cls, job: Job, step: str, summary: InstanceSummary, params: Mapping[str, Any], context: dict[str, Any]
    ) -> "Run":
        state = RunState(
            manifest=manifests.of_instance(summary.pk),
            corrects=summary.corrects,
            replaces=summary.replaces_id,
            amend=summary.amend,
            missing=summary.missing,
            accepted_changes=summary.accepted_changes or (),
            team=permitted.team_of(summary),
        )
        job_context = instances.job_context(summary.last_execution_id).decode()
        all_params = _with_optional_params(job, params)
        return cls(job, step, summary.pk, summary.last_execution_id, all_params, context, job_context, state)

    @classmethod
    def before_launch(cls, job: Job, step: str, params: Mapping[str, Any], state: RunState) -> "Run":
        """For the job's code that a launch or a plan calls while the instance does not exist yet."""
        return cls(job, step, 0, 0, _with_optional_params(job, params), {}, {}, state)

    def as_dry_run(self) -> "Run":
        """For reading the step's input from its start, with no effect on this run."""
        state = replace(
            self.state,
            is_dry_run=True,
            captured_log=None,
            unchanged_records=(),
            has_opened_source=False,
            has_used_rows_of=False,
        )
        return replace(self, context={}, job_context=deepcopy(self.job_context), state=state)

    @cached_property
    def log(self) -> logging.LoggerAdapter:
        return RunLogger(f"batchadmin.{self.job.name}.{self.step}", self.state.captured_log, **self.log_fields)

    @property
    def log_fields(self) -> dict[str, Any]:
        return {"job": self.job.name, "instance": self.instance_id, "execution": self.execution_id, "step": self.step}

    @property
    def manifest(self) -> ManifestResult:
        return ManifestResult.of(pinned_manifest(self))

    @property
    def corrected(self) -> list[str]:
        """The ids of the manifests that this one corrects, directly or not. The original comes first."""
        return [each.manifest_id for each in manifests.ancestors(pinned_manifest(self))]

    @property
    def is_correction(self) -> bool:
        return self.state.corrects is not None

    @property
    def may_amend(self) -> bool:
        return self.state.amend

    @property
    def is_dry_run(self) -> bool:
        """Whether this only previews or judges the work. Its database writes will be rolled back."""
        return self.state.is_dry_run

    def open_source(self) -> BinaryIO:
        """The manifest's file. Reading raises ManifestMismatch rather than return a changed byte."""
        manifest = pinned_manifest(self)
        if not manifest.is_file:
            raise BatchError(f"{self.job.name} pins a queryset, so it has no file to open.")
        self.state.has_opened_source = True
        return pinned_file(manifest).open()

    def rows_of(self, job: Job | str, manifest_ids: str | Sequence[str], step: str | None = None) -> QuerySet:
        """The rows that these manifests of that job, and their corrections, wrote, amended or found already present."""
        self.state.has_used_rows_of = True
        own = self.state.manifest
        with_shared = own is None or own.selects_shared_rows
        job = get_job(job) if isinstance(job, str) else job
        ids = [manifest_ids] if isinstance(manifest_ids, str) else manifest_ids
        with self.state.reading_history():
            return rows_of(job, ids, step, with_shared=with_shared, for_undo=self.state.is_judged_for_undo)

    def totals(self, step: str) -> Counts:
        """What a step has committed, over all attempts since it last started from zero."""
        history = self._history(step)
        return history.totals if history else Counts()

    def child(self, step: str) -> Result:
        """The last attempt of the instance that a JobStep launched."""
        history = self._history(step)
        if history is None or history.child is None:
            raise BatchError(f"Step {step} has launched no child job.")
        with self.state.reading_history():
            return result_of(instances.get(history.child).last_execution_id)

    def attach(self, file: outputs.Attachable, name: str | None = None) -> None:
        """Keeps a copy of a path, of bytes or of a binary file, which the instance lists once the task has committed.

        It replaces any file that this step has attached under that name.
        """
        if self.state.attachments is None:
            raise BatchError("Only a task can attach a file; attach it in a TaskStep that comes after this step.")
        output = outputs.attached(self.instance_id, self.step, file, name)
        self.state.attachments[output.name] = output

    def reject(self, item: Any, reason: str | Exception) -> None:
        """Stores the record as a reject, with its chunk. It counts towards `max_rejects`."""
        self._open_chunk().reject(item, reason)

    def already_present(self, item: Any) -> None:
        """Counts the record as already present, not as written."""
        self._open_chunk().already_present(item)

    def outcomes_for(self, items: Sequence[Any]) -> Outcomes:
        """For a writer that the job's own code calls, with some of the chunk's items."""
        return self._open_chunk().of_items(items)

    def shares_with_another_team(self, table: str) -> bool:
        """For a writer, whose messages must then not quote that table's rows."""
        if permitted.declared_teams() == [NO_TEAM]:
            return False
        writing = {job_name for job_name, _ in loads.steps_writing(table)} | {self.job.name}
        with self.state.reading_history():
            others = permitted.job_names_outside(self.state.team)
        return any(name in writing or find_job(name) is None for name in others)  # one may have been renamed

    def _history(self, step: str) -> step_history.StepHistory | None:
        if step not in self.job.step_names:
            raise BatchError(f"{self.job.name} has no step {step!r}; it has {', '.join(self.job.step_names)}.")
        with self.state.reading_history():
            return step_history.history(self.instance_id).get(step)

    def _open_chunk(self) -> OpenChunk:
        if self.state.chunk is None:
            raise BatchError("Only a processor or a writer can reject a record or report it as present.")
        return self.state.chunk


def pinned_manifest(run: Run) -> Manifest:
    if run.state.manifest is None:
        raise BatchError(f"{run.job.name} has no manifest; add manifest=FileManifest(...) to it.")
    return run.state.manifest


def _with_optional_params(job: Job, params: Mapping[str, Any]) -> Mapping[str, Any]:
    left_out = dict.fromkeys([*job.identity_fields, *job.option_fields])
    return MappingProxyType({**left_out, **params})
