"""Works on a chunk so that rejected and present records leave no write, and a skippable error costs only its record."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

from django.db import DEFAULT_DB_ALIAS, Error, connections

from batchadmin import db
from batchadmin.definition.chunk_step import ChunkStep, records_to_reject
from batchadmin.engine.chunks.cursor_uses import CursorUses, counting_cursors
from batchadmin.engine.chunks.extra_writes import ExtraWrites, written_table
from batchadmin.engine.chunks.outcomes import ChunkOutcomes
from batchadmin.engine.chunks.present_records import PresentRecords, Record, rolling_back_writes
from batchadmin.engine.chunks.savepoints import Savepoint
from batchadmin.engine.steps.other_databases import refusing_writes_elsewhere
from batchadmin.engine.steps.run import Run
from batchadmin.error_causes import is_refused_row, is_unskippable
from batchadmin.errors import BatchError, RecordError
from batchadmin.items.chunk import CheckedColumns
from batchadmin.repository import ledger
from batchadmin.repository.models import Reject

# Two passes are usual, and one record needs at most four. More would mean that each pass finds only the next few
# present records, so the records are halved instead.
_MOST_PASSES = 5


class _Undo(Exception):
    """A record was rejected, and something may have been written for it."""


class _AnotherPass(Exception):
    """The processor's writes were kept for a record that is present, or rolled back for one that is not."""


class ChunkProcessor:
    """Calls the processor and the writer for one chunk. `position` is the number of records before it."""

    def __init__(
        self,
        step: ChunkStep,
        run: Run,
        outcomes: ChunkOutcomes,
        *,
        position: int,
        rejects_left: float,
        will_retry: Callable[[Exception], bool] = lambda error: False,
        raise_if_stopping: Callable[[], None] = lambda: None,
    ) -> None:
        self._step = step
        self._run = run
        self._outcomes = outcomes
        self._position = position
        self._rejects_left = rejects_left
        self._will_retry = will_retry
        self._raise_if_stopping = raise_if_stopping
        self._listed_to_reject = records_to_reject(run.params)
        self._written_tables: set[str] = set()
        self._chunk_start: Savepoint | None = None
        # A dry run keeps nothing, so it reports every write that it saw.
        self._extra_writes = ExtraWrites(counts_undone_writes=run.is_dry_run)
        self._undoes_present = step.processor is not None and not step.replay_safe and not run.is_dry_run
        self.rollbacks = 0
        self.wrote_for_filtered = False  # only a dry run finds that out

    @property
    def wrote_elsewhere(self) -> bool:
        """After `run`, whether the processor or the model's code has left more than the records behind."""
        return self._extra_writes.exist

    @property
    def undoes_rejects(self) -> bool:
        """Whether a rejected record's writes are rolled back.

        That needs savepoints, which cost time, so they are left out where no reject could need anything undone.
        """
        step = self._step
        if not step.can_reject_single_records:
            return False
        return bool(step.skip) or (step.has_own_code and self._rejects_left > 0)

    def run(self, *, checks_foreign_keys: bool = False) -> None:
        """In a transaction. Once the limit is passed it stops early, since the chunk cannot commit."""
        self._run.state.chunk = self._outcomes
        try:
            with (
                refusing_writes_elsewhere(self._step, self._is_writers_database),
                self._extra_writes.following_statements(),
                counting_cursors(self._extra_writes.note_statement) as cursor_uses,
            ):
                if self.undoes_rejects or self._undoes_present:
                    self._run_in_savepoints(cursor_uses, checks_foreign_keys=checks_foreign_keys)
                else:
                    self._run_straight()
        finally:
            self._run.state.chunk = None

    def put_back(self) -> None:
        """After the commit was refused, so that the same items can be worked on again."""
        if self._chunk_start:
            self._chunk_start.restore()

    def _is_writers_database(self, alias: str) -> bool:
        return alias in self._step.databases and self._outcomes.processing is None

    def _records(self) -> list[Record]:
        chunk = self._outcomes.chunk
        return list(zip(chunk.indexes, chunk.items, strict=True))

    def _run_straight(self) -> None:
        if self._step.processor:
            with self._extra_writes.watching_processor():
                outputs = self._processed(self._records())
            self._write_records(outputs)
        else:  # the items stay in their columns
            self._write(self._outcomes.chunk.items, self._outcomes.chunk.indexes)

    def _processed(self, records: Sequence[Record]) -> list[Record]:
        processor = self._step.processor
        assert processor
        outcomes = self._outcomes
        extra_writes = self._extra_writes
        run = self._run
        outputs = []
        for index, item in records:
            writes_before = extra_writes.count
            outcomes.processing = index
            output = outcomes.processed(index, processor(item, run))
            if output is not None:
                outputs.append((index, output))
            elif extra_writes.count > writes_before and outcomes.outcome_at(index) == ledger.FILTERED:
                self.wrote_for_filtered = True
        return outputs

    def _write_records(self, records: Sequence[Record]) -> None:
        self._write([item for _, item in records], [index for index, _ in records])

    def _write(self, items: Sequence[Any], indexes: Sequence[int]) -> None:
        outcomes = self._outcomes
        writer = self._step.chunk_writer
        if self._run.state.unchanged_records:
            items, indexes = self._without_unchanged(items, indexes)
        if writer.may_write_for_rejects:  # so that the job's code cannot shift the positions
            items = tuple(items)
        outcomes.give_to_writer(items, indexes)
        if outcomes.chunk.queryset is not None:
            outcomes.session.write(outcomes.chunk.queryset.order_by(), outcomes.of_items(items))
        elif items:
            with self._watching_writer(items):
                outcomes.session.write(items, outcomes.of_items(items))
            if writer.has_natural_key and not writer.matches_stored_rows and not outcomes.has_writers_keys:
                raise BatchError(
                    f"The writer of step {self._step.name} takes corrections, so it must call keyed() to report the "
                    "key of each record that it writes."
                )

    def _without_unchanged(self, items: Sequence[Any], indexes: Sequence[int]) -> tuple[Sequence[Any], list[int]]:
        """Counts a correction's unchanged records as present, and returns the rest.

        Their rows have no key, so the writer could not find them itself.
        """
        others = []
        for position, index in enumerate(indexes):
            if self._position + index + 1 in self._run.state.unchanged_records:
                self._outcomes.present_at(index)
            else:
                others.append(position)
        kept = items.only(others) if isinstance(items, CheckedColumns) else [items[at] for at in others]
        return kept, [indexes[at] for at in others]

    def _watching_writer(self, items: Sequence[Any]) -> AbstractContextManager[None]:
        """Only a ModelWriter says which table holds the records. Whatever another writer writes is its records."""
        writer = self._step.chunk_writer
        if writer.matches_stored_rows and writer.runs_own_code:
            return self._extra_writes.watching_writer_of(writer.models_written_for(items))
        return nullcontext()

    # With savepoints

    def _run_in_savepoints(self, cursor_uses: CursorUses, *, checks_foreign_keys: bool) -> None:
        with ExitStack() as stack:
            if checks_foreign_keys and self.undoes_rejects:
                stack.enter_context(connections[DEFAULT_DB_ALIAS].execute_wrapper(self._note_table))
            self._chunk_start = Savepoint(self._run, cursor_uses)
            waiting = [self._records()]
            while waiting:
                parts = self._keep_or_split(waiting.pop(), self._chunk_start)
                if self._outcomes.has_too_many_rejects:
                    return
                if parts:
                    self._raise_if_stopping()
                waiting += [part for part in reversed(parts) if part]

    def _note_table(self, execute: Callable[..., Any], sql: Any, *arguments: Any) -> Any:
        if table := written_table(str(sql)):
            self._written_tables.add(table)
        return execute(sql, *arguments)

    def _keep_or_split(self, records: list[Record], outer: Savepoint) -> list[list[Record]]:
        """Keeps the work on these records, or undoes it and returns the parts to try instead."""
        present = PresentRecords(self._step, self._outcomes, records, self._position)
        for _ in range(_MOST_PASSES):
            try:
                return self._make_pass(records, present, outer)
            except _AnotherPass:
                # Its rejects are forgotten too, since a write for a present record may have caused them.
                self.rollbacks += 1
        return _halves(records)

    def _make_pass(self, records: list[Record], present: PresentRecords, outer: Savepoint) -> list[list[Record]]:
        outcomes = self._outcomes
        try:
            with outcomes.tentatively(), outer.inner(self._step.databases) as savepoint:
                self._work(records, present, savepoint)
            return []
        except _AnotherPass:
            raise
        except Exception as error:
            rejected = outcomes.undone_rejects
            if not self.undoes_rejects:
                for index, rejection in rejected.items():  # the limit that the failure suggests must allow for them
                    outcomes.reject_at(index, *rejection)
                raise
            by_writer = [index for index, (phase, _) in rejected.items() if phase == Reject.Phase.WRITE]
            if isinstance(error, _Undo):
                kept = list(rejected)
            elif by_writer and isinstance(error, Error) and not is_unskippable(error):
                # The writer caught a database error and rejected its record. What came after met a broken savepoint.
                kept = by_writer[:1]
            elif outcomes.processing is not None or not self._skips(error):
                raise
            elif len(records) > 1:
                self.rollbacks += 1
                return _halves(records)
            else:
                kept = [records[0][0]]
                rejected = {kept[0]: (Reject.Phase.WRITE, error)}
        self.rollbacks += 1
        for index in kept:
            outcomes.reject_at(index, *rejected[index])
        return [[(index, item) for index, item in records if not outcomes.is_rejected(index)]]

    def _work(self, records: list[Record], present: PresentRecords, savepoint: Savepoint) -> None:
        if self._step.processor:
            records = self._processed_in_groups(present, savepoint)
        else:
            savepoint.remember_all([item for _, item in records])
        may_have_written_for_present = self._undoes_present and savepoint.has_used_database
        rejects_before = self._outcomes.reject_count
        held_before = len(self._outcomes.held)
        self._write_records(records)
        if may_have_written_for_present:
            connections[DEFAULT_DB_ALIAS].validate_no_broken_transaction()  # or the writer's reports mean nothing
            if present.need_another_pass(records):
                raise _AnotherPass
        if not self.undoes_rejects:
            return
        writer_rejected = self._outcomes.reject_count > rejects_before
        must_undo = False
        if writer_rejected and self._step.may_write_for_rejects:
            must_undo = len(self._outcomes.held) > held_before or savepoint.has_anything_to_undo
        db.check_deferred_constraints(self._written_tables)
        if must_undo:
            raise _Undo

    def _processed_in_groups(self, present: PresentRecords, savepoint: Savepoint) -> list[Record]:
        outputs: list[Record] = []
        with self._extra_writes.watching_processor():
            for records, are_present in present.groups():
                with rolling_back_writes() if are_present else nullcontext():
                    if self.undoes_rejects:
                        outputs += self._processed_in_savepoints(records, savepoint)
                    else:
                        savepoint.remember_all([item for _, item in records])
                        outputs += self._processed(records)
        return outputs

    def _processed_in_savepoints(self, records: Sequence[Record], outer: Savepoint) -> list[Record]:
        """A reject undoes the processing since the last one, and that is done again without it."""
        outcomes = self._outcomes
        outputs: list[Record] = []
        waiting = [range(len(records))]
        while waiting:
            span = waiting.pop()
            outputs_of_span = []
            try:
                with outcomes.tentatively(), outer.inner([DEFAULT_DB_ALIAS]) as savepoint:
                    for position in span:
                        savepoint.remember(records[position][1])
                        outputs_of_span += self._process_or_skip(records[position], savepoint)
                outputs += outputs_of_span
            except _Undo:
                index = records[position][0]
                self.rollbacks += 1
                outcomes.reject_at(index, *outcomes.undone_rejects[index])
                after = range(position + 1, span.stop)
                before = range(span.start, position)
                waiting += [part for part in (after, before) if part]
        return outputs

    def _process_or_skip(self, record: Record, savepoint: Savepoint) -> list[Record]:
        index = record[0]
        try:
            output = self._processed([record])
        except Exception as error:
            is_listed = f"{self._step.name}:{self._position + index + 1}" in self._listed_to_reject
            if not self._skips(error, is_listed=is_listed):
                raise
            self._outcomes.reject_at(index, Reject.Phase.PROCESS, error)
            self._outcomes.processing = None
            output = []
        if self._outcomes.is_rejected(index) and savepoint.has_anything_to_undo:
            raise _Undo
        return output

    def _skips(self, error: Exception, *, is_listed: bool = False) -> bool:
        if is_unskippable(error) or self._will_retry(error):
            return False
        if self._rejects_left > 0 and is_refused_row(error):
            return True
        return is_listed or isinstance(error, (*self._step.skip, RecordError))


def _halves(records: list[Record]) -> list[list[Record]]:
    middle = len(records) // 2
    return [records[:middle], records[middle:]]
