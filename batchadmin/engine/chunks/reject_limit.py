"""Holds a step to `max_rejects`, and says how an operator could get past the records that stop it."""

from collections.abc import Sequence
from dataclasses import replace

from batchadmin.definition.chunk_step import REJECT_RECORDS, ChunkStep, records_to_reject
from batchadmin.engine.chunks.outcomes import ChunkOutcomes
from batchadmin.engine.steps.endings import RecordsAtFault
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.error_causes import is_unskippable
from batchadmin.errors import RecordRejected, SkipLimitExceeded
from batchadmin.items.chunk import Chunk
from batchadmin.repository import step_history, steps
from batchadmin.repository.models import Reject


def may_set_aside(limit: int | None) -> str:
    """A step's limit, as the end of a sentence about the step."""
    return f"may set only {limit:,} aside" if limit else "may set none aside"


class RejectLimit:
    def __init__(self, step: ChunkStep, runner: StepRunner, history: step_history.StepHistory) -> None:
        self.step = step
        self.runner = runner
        self.limit = runner.run.params["max_rejects"] or 0
        self.rejected = history.totals.rejected
        self._listed = records_to_reject(runner.run.params)

    @property
    def rejects_left(self) -> int:
        return max(self.limit - self.rejected, 0)

    def limit_that_allows(self, new_rejects: int) -> int:
        return self.rejected + new_rejects

    def check(self, progress: steps.Progress, outcomes: ChunkOutcomes) -> None:
        """Raises if the chunk may not commit."""
        too_many = progress.rejects[self.rejects_left :]
        if not too_many:
            return
        first = too_many[0]
        needed = self.limit_that_allows(len(progress.rejects))
        cause = (
            f"{str(first).capitalize()} is bad, and the step {may_set_aside(self.limit)}. "
            f"{first.error_type}: {first.reason.rstrip('.')}."
        )
        advice = f"To set it aside and carry on, restart with max_rejects={needed} or more."
        error = SkipLimitExceeded(f"{cause} {advice}")
        self.runner.blame(error, RecordsAtFault.of(self.step.name, too_many, {"max_rejects": needed}))
        raise error

    def without_listed(self, chunk: Chunk, position: int) -> Chunk:
        """Rejects the records that an operator has listed in `reject_records`."""
        # Otherwise a listed record goes to its processor, so that its reject has the error.
        rejects_at_once = step_history.partition_of(self.runner.row) or not self.step.processor
        if not (self._listed and rejects_at_once and self.step.can_reject_single_records):
            return chunk
        names = set(self._listed)
        listed = {
            index: RecordRejected("An operator listed it as a record to set aside.")
            for index in chunk.indexes
            if self._name_of(position + index + 1) in names
        }
        if not listed:
            return chunk
        kept = [at for at, index in enumerate(chunk.indexes) if index not in listed]
        return replace(
            chunk,
            items=[chunk.items[at] for at in kept],
            indexes=[chunk.indexes[at] for at in kept],
            unreadable={**chunk.unreadable, **listed},
        )

    def blame_processor(self, error: Exception, outcomes: ChunkOutcomes, position: int) -> None:
        """So that an operator can reject the one record, without a deploy."""
        index = outcomes.processing
        retried = self.step.retry.on if self.step.retry else ()
        if index is None or isinstance(error, (OSError, retried)) or is_unskippable(error):
            return
        outcomes.reject_at(index, Reject.Phase.PROCESS, error)
        rejects = outcomes.progress(position).rejects
        at_fault = [each for each in rejects if each.record == position + index + 1]
        self.offer_to_reject(error, at_fault, new_rejects=len(rejects))

    def offer_to_reject(self, error: Exception, at_fault: Sequence[Reject], *, new_rejects: int) -> None:
        remedy = {
            "max_rejects": max(self.limit, self.limit_that_allows(new_rejects)),
            REJECT_RECORDS: " ".join([*self._listed, *(self._name_of(each.record) for each in at_fault)]),
        }
        self.runner.blame(error, RecordsAtFault.of(self.step.name, at_fault, remedy))

    def _name_of(self, record: int) -> str:
        """As the option `reject_records` lists it."""
        return f"{self.runner.run.state.partition_name or self.step.name}:{record}"
