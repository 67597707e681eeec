"""Commits a chunk: its work, its rejects, its counts and its cursor, all in one transaction."""

import json
from typing import Any

from django.db import IntegrityError, reset_queries

from batchadmin import db
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.chunks.hidden_text import HiddenFields
from batchadmin.engine.chunks.outcomes import ChunkOutcomes
from batchadmin.engine.chunks.processing import ChunkProcessor
from batchadmin.engine.chunks.reject_limit import RejectLimit
from batchadmin.engine.chunks.seen_keys import SeenKeys
from batchadmin.engine.steps.retry import Retrier
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.errors import BatchError
from batchadmin.items.chunk import Chunk
from batchadmin.items.protocols import WriteSession
from batchadmin.repository import step_history, steps


class _CommitRefused(Exception):
    """SQLite found a broken foreign key at the commit."""


class ChunkTransactions:
    """With `completes_step`, the last chunk's transaction also ends the step."""

    def __init__(
        self,
        step: ChunkStep,
        runner: StepRunner,
        retrier: Retrier,
        session: WriteSession,
        limit: RejectLimit,
        *,
        completes_step: bool,
        seen: SeenKeys | None = None,
    ) -> None:
        self._seen = seen
        self._writer_state = runner.row.checkpoint.output
        self._step = step
        self._runner = runner
        self._retrier = retrier
        self._session = session
        self._limit = limit
        self._completes_step = completes_step
        self._partition = step_history.partition_of(runner.row)
        self.hidden = HiddenFields(step, runner.run)
        self.position = self._stored_position()  # the number of records before the next chunk

    def _stored_position(self) -> int:
        records_before = self._partition.records_before if self._partition else None
        return (records_before or 0) + self._runner.row.checkpoint.position

    def commit(self, chunk: Chunk) -> steps.Progress:
        try:
            progress = self._try_to_commit(chunk, checks_foreign_keys=self._runner.is_in_callers_transaction)
        except _CommitRefused:
            # Looking for a broken foreign key before the commit is slow there, so it is done only now.
            self._writer_state = self._runner.row.checkpoint.output
            self._session.rolled_back()
            progress = self._try_to_commit(chunk, checks_foreign_keys=True)
        self._runner.count_commit()
        self._session.committed()
        if self._seen:
            self._seen.add(progress.entry)
        self.position += len(progress.entry.outcomes)
        self._limit.rejected += len(progress.rejects)
        if chunk.size and not self._partition:  # the whole step announces for its partitions
            total = progress.estimated_total or self._runner.row.checkpoint.total
            self._runner.announce_chunk(position=self.position, total=total)
        reset_queries()  # under DEBUG, Django would keep them
        return progress

    def _try_to_commit(self, chunk: Chunk, *, checks_foreign_keys: bool) -> steps.Progress:
        is_committing = False
        try:
            with self._runner.transaction():
                processor, outcomes = self._work_on(chunk, checks_foreign_keys=checks_foreign_keys)
                progress = outcomes.progress(self.position)
                self._limit.check(progress, outcomes)
                self._record(chunk, progress, outcomes, processor)
                is_committing = True
        except IntegrityError as error:
            if checks_foreign_keys or not is_committing or not processor.undoes_rejects:
                raise
            processor.put_back()
            if not self._runner.reload() or self._stored_position() != self.position:
                raise  # it did commit, and then a callback raised
            raise _CommitRefused from error
        return progress

    def _work_on(self, chunk: Chunk, *, checks_foreign_keys: bool) -> tuple[ChunkProcessor, ChunkOutcomes]:
        rejects_left = self._limit.rejects_left
        with db.lock_timeout(self._step.lock_timeout):
            fresh = chunk.lock_and_reread() if chunk.lock_and_reread else chunk
            fresh = self._limit.without_listed(fresh, self.position)
            outcomes = ChunkOutcomes(fresh, self._session, self.hidden, rejects_left, self._seen)
            processor = ChunkProcessor(
                self._step,
                self._runner.run,
                outcomes,
                position=self.position,
                rejects_left=rejects_left,
                will_retry=self._retrier.would_retry,
                raise_if_stopping=self._runner.raise_if_stopping,
            )
            try:
                processor.run(checks_foreign_keys=checks_foreign_keys)
            except Exception as error:
                self._limit.blame_processor(error, outcomes, self.position)
                raise
        if chunk.check:
            chunk.check()
        return processor, outcomes

    def _record(
        self, chunk: Chunk, progress: steps.Progress, outcomes: ChunkOutcomes, processor: ChunkProcessor
    ) -> None:
        runner = self._runner
        state = self._session.save(outcomes.held, is_last=chunk.last)
        if state is not None:
            self._writer_state = _as_stored(state)
        runner.record(progress if chunk.size else None, last=False)
        if processor.rollbacks:
            runner.count_rollbacks(processor.rollbacks)
        if processor.wrote_elsewhere:
            runner.update_step(steps.note_wrote_elsewhere)
        if state is not None or not self._completes_step:
            runner.update_step(steps.save_output, exhausted=chunk.last, output=self._writer_state)
        if chunk.last and self._completes_step:
            runner.update_step(steps.complete, exit_code=runner.run.exit_code)


def _as_stored(state: Any) -> Any:
    """A copy, as a restart will get it back."""
    try:
        stored = json.loads(json.dumps(state, allow_nan=False))
    except (TypeError, ValueError):
        stored = None
    if stored != state:
        raise BatchError("A restart could not get the writer's state back as it is; have save() return plain JSON.")
    return stored
