"""Checks a partition's chunk against the other partitions. A result that would depend on their timing is an error."""

from collections.abc import Iterator
from contextlib import nullcontext

from batchadmin import db, typed_json
from batchadmin.db import connecting
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.chunks.outcomes import ChunkOutcomes
from batchadmin.engine.chunks.reject_limit import RejectLimit
from batchadmin.engine.chunks.seen_keys import SeenKeys
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.errors import BatchError, RecordConflict
from batchadmin.repository import ledger, partitions, step_history, steps
from batchadmin.repository.models import Reject
from batchadmin.text import quoted

_STORED = ledger.WRITTEN + ledger.AMENDED
_MOST_CLASHES = 20


class PartitionRejectLimit(RejectLimit):
    """`max_rejects` spans all of a step's partitions."""

    def __init__(self, step: ChunkStep, runner: StepRunner, whole: step_history.StepHistory) -> None:
        super().__init__(step, runner, whole)
        self._name = runner.row.step_name
        self._others = {
            step_id: name for name, past in whole.partitions.items() if name != self._name for step_id in past.series
        }
        self._elsewhere = _CommittedKeys(list(self._others))
        self._own = _CommittedKeys(whole.partitions[self._name].series)
        self._job_context = typed_json.dumps(runner.run.job_context)

    def close(self) -> None:
        self._elsewhere.close()
        self._own.close()

    def limit_that_allows(self, new_rejects: int) -> int:
        """The other partitions may yet use up the present limit."""
        return max(self.limit, self.rejected) + new_rejects

    def check(self, progress: steps.Progress, outcomes: ChunkOutcomes) -> None:
        runner = self.runner
        if typed_json.dumps(runner.run.job_context) != self._job_context:
            raise BatchError("A partition changed the job context, which all of them share; use run.context.")
        if not progress.rejects and not progress.amendments:
            return
        runner.fence()
        partitions.take_turn(runner.row.partition.whole_id)  # so that no other commits a reject from here on
        with connecting.past_the_snapshot() if runner.is_in_snapshot else nullcontext():
            whole = step_history.history(runner.run.instance_id)[self.step.name]
            self.rejected = sum(past.totals.rejected for past in whole.partitions.values())
            self._refuse_clashes(progress, outcomes)
        super().check(progress, outcomes)

    def _refuse_clashes(self, progress: steps.Progress, outcomes: ChunkOutcomes) -> None:
        clashes = list(self._clashes(progress, outcomes))[:_MOST_CLASHES]
        if not clashes:
            return
        error = RecordConflict(f"{self._describe(clashes[0])}; reject this one, or correct the input.")
        amendments = [each for each in clashes if not each.phase]  # which are not among the rejects yet
        self.offer_to_reject(error, clashes, new_rejects=len(progress.rejects) + len(amendments))
        raise error

    def _clashes(self, progress: steps.Progress, outcomes: ChunkOutcomes) -> Iterator[Reject]:
        self._elsewhere.is_behind = self._own.is_behind = True
        records = zip(progress.entry.keys or (), progress.entry.outcomes, strict=False)
        accepted = {key for key, outcome in records if outcome in ledger.ACCEPTED}

        def is_only_elsewhere(key: str) -> bool:
            """If this partition has the key too, it would have rejected the record whichever partition came first."""
            return self._elsewhere.stored(key) and key not in accepted and not self._own.accepted(key)

        for reject in progress.rejects:
            error = outcomes.error_at(reject.record - progress.entry.first_record)
            if self._was_hidden(reject, error):
                raise db.StaleSnapshot(f"Another partition stored the key of {reject} after this chunk began.")
            if db.is_duplicate(error) or (self._may_be_conflict(reject, error) and is_only_elsewhere(reject.key)):
                yield reject
        for change in progress.amendments:
            if self._elsewhere.accepted(change.key):
                reason = "It would change a row for which another partition has already accepted a record"
                place = {"record": change.record, "line": change.line, "key": change.key}
                yield Reject(error_type=RecordConflict.__name__, reason=reason, text=change.after, **place)

    def _may_be_conflict(self, reject: Reject, error: Exception) -> bool:
        """A writer of the job's own gives its reason as text."""
        writer = self.step.chunk_writer
        if writer.has_natural_key and not writer.matches_stored_rows and reject.phase == Reject.Phase.WRITE:
            return True
        return isinstance(error, RecordConflict)

    def _was_hidden(self, reject: Reject, error: Exception) -> bool:
        """A writer compares a record with the row that has its key, unless that row is newer than the snapshot."""
        if not self.runner.is_in_snapshot or not self.step.chunk_writer.matches_stored_rows:
            return False
        return db.is_duplicate(error) and self._elsewhere.stored(reject.key)

    def _describe(self, clash: Reject) -> str:
        ours = f"{str(clash).capitalize()} in {self._name}"
        for step_id, entry, index in ledger.find(clash.key, self.runner.run.job.name):
            if step_id in self._others and entry.outcomes[index] in ledger.ACCEPTED:
                theirs = Reject(record=entry.first_record + index, line=entry.lines[index] if entry.lines else None)
                return (
                    f"{ours} and {theirs} in {self._others[step_id]} give the key {quoted(clash.key)} "
                    f"with different content. {clash.reason.rstrip('.')}"
                )
        return f"{ours} clashes with a row that another partition may have written: {clash.reason.rstrip('.')}"


class _CommittedKeys:
    """The keys that some step executions have committed. They are fetched only once they are asked for."""

    def __init__(self, step_ids: list[int]) -> None:
        self._step_ids = step_ids
        self._last_page = 0
        self.is_behind = True
        self._stored = SeenKeys()
        self._accepted = SeenKeys()

    def stored(self, key: str) -> bool:
        self._catch_up()
        return self._stored.was_accepted(key)

    def accepted(self, key: str) -> bool:
        return self.stored(key) or self._accepted.was_accepted(key)

    def _catch_up(self) -> None:
        if self.is_behind:
            self._last_page, entries = ledger.entries_after(self._last_page, self._step_ids)
            for entry in entries:
                self._stored.add(entry, _STORED)
                if ledger.PRESENT in entry.outcomes:
                    self._accepted.add(entry)
        self.is_behind = False

    def close(self) -> None:
        self._stored.close()
        self._accepted.close()
