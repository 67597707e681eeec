"""The chunks of one partition. Whatever would depend on which partition came first fails instead."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, nullcontext

from batchadmin import db
from batchadmin.db import connecting
from batchadmin.definition.steps import ChunkStep
from batchadmin.engine.chunks.outcomes import ChunkOutcomes
from batchadmin.engine.chunks.runner import ChunkRunner
from batchadmin.engine.chunks.seen_keys import SeenKeys
from batchadmin.engine.steps.contexts import encoded_contexts
from batchadmin.engine.steps.retry import Retrier
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.errors import BatchError, RecordConflict
from batchadmin.items.tables.writer import ModelWriter
from batchadmin.repository import ledger, partitions, steps
from batchadmin.repository.models import Reject
from batchadmin.text import quoted

_STORED = ledger.WRITTEN + ledger.AMENDED
_MOST_CULPRITS = 20


class PartitionRunner(ChunkRunner):
    def __init__(self, step: ChunkStep, runner: StepRunner, tries: Retrier) -> None:
        super().__init__(step, runner, tries)
        parts = self._history.partitions
        self._history = parts[self._row.step_name]
        self._others = {each: name for name, past in parts.items() if past is not self._history for each in past.series}
        self._job_context = encoded_contexts(self._run)[1]

    def run(self) -> None:
        with (
            closing(_Keys(list(self._others))) as self._elsewhere,
            closing(_Keys(self._history.series)) as self._own,
        ):
            super().run()

    @property
    def _has_begun(self) -> bool:
        return True  # its cursor was made with the partition

    def _begin_table(self, writer: ModelWriter, stack: ExitStack) -> None:
        super()._begin_table(writer, stack)
        self._matching = None  # only the whole step can tell which rows are missing

    def _announce(self, position: int, total: int | None) -> None:
        """The whole step does, for all of them."""

    def _limit_for(self, new_rejects: int) -> int:
        """The other partitions may yet use up the present limit."""
        return max(self._run.params["max_rejects"] or 0, self._rejected) + new_rejects

    def _judge(self, progress: steps.Progress, verdicts: ChunkOutcomes) -> None:
        if encoded_contexts(self._run)[1] != self._job_context:
            raise BatchError("A partition changed the job context, which all of them share; use run.context.")
        if not progress.rejects and not progress.amendments:
            return
        self._runner.fence()
        partitions.take_turn(self._row.partition.whole_id)  # so that no other commits a reject from here on
        with connecting.past_the_snapshot() if self._runner.is_in_snapshot else nullcontext():
            whole = steps.history(self._run.instance_id)[self._step.name]
            self._rejected = sum(past.totals.rejected for past in whole.partitions.values())
            self._refuse_clashes(progress, verdicts)
        super()._judge(progress, verdicts)

    def _refuse_clashes(self, progress: steps.Progress, verdicts: ChunkOutcomes) -> None:
        if clashes := list(self._clashes(progress, verdicts))[:_MOST_CULPRITS]:
            error = RecordConflict(f"{self._describe(clashes[0])}; reject this one, or correct the input.")
            self._offer_to_reject(error, clashes, len(progress.rejects) + sum(not each.phase for each in clashes))
            raise error

    def _clashes(self, progress: steps.Progress, verdicts: ChunkOutcomes) -> Iterator[Reject]:
        self._elsewhere.is_behind = self._own.is_behind = True
        fates = zip(progress.entry.keys or (), progress.entry.outcomes, strict=False)
        accepted = {key for key, fate in fates if fate in ledger.ACCEPTED}

        def is_only_elsewhere(key: str) -> bool:
            """Or else this partition would have rejected the record, whichever came first."""
            return self._elsewhere.stored(key) and key not in accepted and not self._own.accepted(key)

        for reject in progress.rejects:
            error = verdicts.error_at(reject.record - self._position - 1)
            if self._was_hidden(reject, error):
                raise db.StaleSnapshot(f"Another partition stored the key of {reject} after this chunk began.")
            if db.is_duplicate(error) or (isinstance(error, RecordConflict) and is_only_elsewhere(reject.key)):
                yield reject
        for change in progress.amendments:
            if self._elsewhere.accepted(change.key):
                reason = "It would change a row that another record has settled"
                place = {"record": change.record, "line": change.line, "key": change.key}
                yield Reject(error_type=RecordConflict.__name__, reason=reason, text=change.after, **place)

    def _was_hidden(self, reject: Reject, error: Exception) -> bool:
        """A ModelWriter compares a record with the row that has its key, unless that row is newer than the snapshot."""
        if not self._runner.is_in_snapshot or not isinstance(self._step.writer, ModelWriter):
            return False
        return db.is_duplicate(error) and self._elsewhere.stored(reject.key)

    def _describe(self, clash: Reject) -> str:
        ours = f"{str(clash).capitalize()} in {self._row.step_name}"
        for step_id, entry, index in ledger.find(clash.key, self._run.job.name):
            if step_id in self._others and entry.outcomes[index] in ledger.ACCEPTED:
                theirs = Reject(record=entry.first_record + index, line=entry.lines[index] if entry.lines else None)
                return (
                    f"{ours} and {theirs} in {self._others[step_id]} give the key {quoted(clash.key)} "
                    f"with different content. {clash.reason.rstrip('.')}"
                )
        return f"{ours} clashes with a row that another partition may have written: {clash.reason.rstrip('.')}"


class _Keys:
    """The keys that some step executions have committed. They are fetched only once they are asked for."""

    def __init__(self, step_ids: list[int]) -> None:
        self._step_ids, self._last_page, self.is_behind = step_ids, 0, True
        self._stored, self._accepted = SeenKeys(), SeenKeys()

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
