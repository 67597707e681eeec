"""The work of a ChunkStep: its chunks, and what a correction or an output file needs before and after them."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from django.db import IntegrityError, reset_queries

from batchadmin import db, signals, typed_json
from batchadmin.definition.steps import REJECT_RECORDS, ChunkStep
from batchadmin.engine.chunks import step_definitions
from batchadmin.engine.chunks.outcomes import ChunkOutcomes
from batchadmin.engine.chunks.processing import ChunkProcessor
from batchadmin.engine.chunks.reading import open_chunks
from batchadmin.engine.chunks.seen_keys import SeenKeys
from batchadmin.engine.corrections.earlier_rows import EarlierRows, amending
from batchadmin.engine.launch import job_changes
from batchadmin.engine.steps.endings import Failed, blame
from batchadmin.engine.steps.retry import Retrier
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.errors import (
    JobChanged,
    JobNotRestartable,
    RecordConflict,
    RecordRejected,
    SkipLimitExceeded,
    is_unskippable,
)
from batchadmin.items.chunk import Chunk
from batchadmin.items.files.partial_file import PartialFile
from batchadmin.items.files.writer import FileWriter
from batchadmin.items.tables.writer import ModelWriter
from batchadmin.repository import ledger, steps
from batchadmin.repository.models import Reject


class ChunkRunner:
    def __init__(self, step: ChunkStep, runner: StepRunner, tries: Retrier) -> None:
        self._tries, self._is_committing = tries, False
        self._step, self._runner, self._run, self._row = step, runner, runner.run, runner.row
        self._history = steps.history(self._run.instance_id)[step.name]
        partition = steps.partition_of(self._row)
        self._before = (partition and partition.records_before) or 0
        self._position, self._rejected = self._before + self._row.checkpoint.position, self._history.totals.rejected
        # Elsewhere a listed record goes to its processor, so that the reject has the error.
        is_outright = step.can_be_narrowed and (partition or not step.processor)
        self._listed = set((self._run.params.get(REJECT_RECORDS) or "").split() if is_outright else ())
        self._draft: PartialFile | None = None
        self._matching: EarlierRows | None = None
        self._seen: SeenKeys | None = None

    def run(self) -> None:
        writer = self._step.writer
        self._record_definition()
        with ExitStack() as stack:
            if isinstance(writer, FileWriter):
                self._begin_file(writer, stack)
            elif isinstance(writer, ModelWriter):
                self._begin_table(writer, stack)
            if not self._row.checkpoint.exhausted:
                self._work_through_input()
            if self._draft:
                self._draft.publish()
                self._draft.remove_earlier()
            if self._matching and self._seen:
                self._list_missing(self._matching, self._seen)
            if self._has_epilogue:
                self._runner.complete(self._run.exit_code)

    def _record_definition(self) -> None:
        """The launch has compared it already, but with its own code, and perhaps before the queryset could be made."""
        facts = step_definitions.of_writer(self._step, self._run)
        if self._has_one_queryset and not self._row.checkpoint.exhausted:
            facts |= step_definitions.of_reader(self._step, self._run)
        recorded = self._row.checkpoint.definition or {}
        if self._has_begun:
            name = f"Step {self._step.name} of {self._run.job.name}"
            try:
                renamings = step_definitions.compare(recorded, facts, name)
                job_changes.refuse_unless_accepted(renamings, self._run._accepted_changes)
            except JobNotRestartable as refusal:  # a fallback would take it for a failure of the work
                if isinstance(refusal, JobChanged):
                    with self._runner.owner.fenced():
                        steps.save_unaccepted_changes(self._row.pk, refusal.changes)
                raise Failed(refusal, final=True) from None
        definition = recorded | {name: fact.value for name, fact in facts.items()}
        if definition != recorded:
            with self._runner.owner.fenced():
                steps.save_definition(self._row.pk, definition)
            self._row.checkpoint.definition = definition

    @property
    def _has_begun(self) -> bool:
        return self._history.has_a_place

    @property
    def _has_one_queryset(self) -> bool:
        return True

    def _work_through_input(self) -> None:
        cursor = typed_json.loads(self._row.checkpoint.cursor)
        with open_chunks(self._run, self._step, cursor, self._tries) as chunks:
            self._make_way(0)
            for chunk in chunks:
                self._commit(chunk)
                if not chunk.last:
                    self._make_way(self._step.pause)

    @property
    def _has_epilogue(self) -> bool:
        return bool(self._draft or self._matching or self._row.checkpoint.exhausted)

    def _make_way(self, pause: float) -> None:
        """Before a chunk is read, so that the wait does not make it stale."""
        if pause:
            self._runner.wait(pause)
        while self._step.throttle and (seconds := self._step.throttle(self._run)):
            self._runner.wait(seconds)

    def _before_commit(self, chunk: Chunk) -> None:
        if chunk.size:  # a stop that comes with the end of input has nothing left to stop
            self._runner.raise_if_stopping()

    def _commit(self, chunk: Chunk) -> None:
        self._before_commit(chunk)
        room = max((self._run.params["max_rejects"] or 0) - self._rejected, 0)
        work = ChunkProcessor(
            self._step, self._run, self._position, room, self._tries.would_retry, self._runner.raise_if_stopping
        )
        try:
            progress = self._transact(chunk, work, checks_foreign_keys=db.in_outer_transaction())
        except IntegrityError:
            if not (work.narrows and self._is_committing):
                raise
            work.put_back()
            if not self._runner.reload() or self._before + self._runner.row.checkpoint.position != self._position:
                raise  # it did commit, and then a callback raised
            # SQLite found a broken foreign key at the commit. Looking for it sooner is slow, so it is done only now.
            if self._draft:
                self._draft.take_back()
            progress = self._transact(chunk, work, checks_foreign_keys=True)
        self._runner.commits += 1
        if self._draft and self._position == self._row.checkpoint.position:
            self._draft.remove_earlier()
        if self._seen:
            self._seen.add(progress.entry)
        self._position, self._rejected = (
            self._position + len(progress.entry.outcomes),
            self._rejected + len(progress.rejects),
        )
        if chunk.size:
            self._announce(self._position, progress.estimated_total or self._row.checkpoint.total)
        reset_queries()  # under DEBUG, Django would keep them

    def _announce(self, position: int, total: int | None) -> None:
        signals.chunk_committed.send_robust(self._run.job, run=self._run, position=position, total=total)

    def _transact(self, chunk: Chunk, work: ChunkProcessor, checks_foreign_keys: bool) -> steps.Progress:
        self._is_committing = False
        with self._runner.transaction():
            try:
                with db.lock_timeout(self._step.lock_timeout):
                    verdicts = work.run(
                        self._without_listed(chunk.hold() if chunk.hold else chunk), checks_foreign_keys
                    )
                if chunk.check:
                    chunk.check()
            except Exception as error:
                self._blame_processor(error, work)
                raise
            progress = verdicts.progress(self._position)
            self._judge(progress, verdicts)
            output = self._draft.add(b"".join(verdicts.output), whole=chunk.last) if self._draft else None
            self._runner.record(progress if chunk.size else None, last=False)
            if work.rollbacks:
                steps.count_rollbacks(self._row.pk, work.rollbacks)
            if self._has_epilogue:
                steps.save_output(self._row.pk, chunk.last, output)
            elif chunk.last:
                steps.complete(self._row.pk, self._run.exit_code)
            self._is_committing = True
        return progress

    def _without_listed(self, chunk: Chunk) -> Chunk:
        if not self._listed:
            return chunk
        names = {index: self._run._record_name(self._position + index + 1) for index in chunk.indexes}
        listed = {index: RecordRejected("An operator listed it.") for index in names if names[index] in self._listed}
        if not listed:
            return chunk
        kept = [at for at, index in enumerate(chunk.indexes) if index not in listed]
        items, indexes = [chunk.items[at] for at in kept], [chunk.indexes[at] for at in kept]
        return replace(chunk, items=items, indexes=indexes, unreadable={**chunk.unreadable, **listed})

    def _blame_processor(self, error: Exception, work: ChunkProcessor) -> None:
        """So that an operator can reject the one record, without a deploy."""
        index = work.verdicts.processing
        is_passing = isinstance(error, (OSError, self._step.retry.on if self._step.retry else ()))
        if index is None or is_passing or is_unskippable(error):
            return
        work.verdicts.reject_at(index, Reject.Phase.PROCESS, error)
        rejects = work.verdicts.progress(self._position).rejects
        (culprit,) = (each for each in rejects if each.record == self._position + index + 1)
        self._offer_to_reject(error, [culprit], len(rejects))

    def _offer_to_reject(self, error: Exception, culprits: Sequence[Reject], new_rejects: int) -> None:
        names = (self._run._record_name(each.record) for each in culprits)
        listed = " ".join([*(self._run.params.get(REJECT_RECORDS) or "").split(), *names])
        limit = max(self._run.params["max_rejects"] or 0, self._limit_for(new_rejects))
        blame(error, self._step.name, culprits, {"max_rejects": limit, REJECT_RECORDS: listed})

    def _limit_for(self, new_rejects: int) -> int:
        return self._rejected + new_rejects

    def _judge(self, progress: steps.Progress, verdicts: ChunkOutcomes) -> None:
        """Raises if the chunk may not commit."""
        limit, rejects = self._run.params["max_rejects"] or 0, progress.rejects
        if over := rejects[max(limit - self._rejected, 0) :]:
            error = SkipLimitExceeded(
                f"{str(over[0]).capitalize()} would pass the limit of max_rejects={limit}. "
                f"{over[0].error_type}: {over[0].reason.rstrip('.')}. To set it aside and carry on, "
                f"restart with max_rejects={self._limit_for(len(rejects))} or more."
            )
            blame(error, self._step.name, over, {"max_rejects": self._limit_for(len(rejects))})
            raise error

    def _begin_file(self, writer: FileWriter, stack: ExitStack) -> None:
        target = writer.target(self._run) if callable(writer.target) else self._run.params[writer.target]
        first = self._history.first
        draft = PartialFile(
            Path(os.path.abspath(target)),
            f"{first.pk}-{first.create_time:%Y%m%d%H%M%S%f}",
            (self._row.pk, self._row.rollback_count or 0),
        )
        self._draft = stack.enter_context(closing(draft))
        if output := self._row.checkpoint.output:
            draft.resume(output)
        else:
            draft.append(writer.preamble)

    def _begin_table(self, writer: ModelWriter, stack: ExitStack) -> None:
        inheritance = None
        if writer.provenance and (ancestors := self._run.corrected):
            inheritance = EarlierRows(writer, ancestors)
            if inheritance.is_replaced_whole:
                self._remove(inheritance)
                return
        if not inheritance and not writer.update:
            return
        self._matching, self._seen = inheritance, stack.enter_context(closing(SeenKeys()))
        self._recall(self._seen)
        self._run._amending = amending(writer, self._seen, inheritance if self._run._amend else None)

    def _recall(self, seen: SeenKeys) -> None:
        for step_id in self._history.series:
            for entry in ledger.entries(step_id):
                seen.add(entry)

    def _remove(self, inheritance: EarlierRows) -> None:
        while inheritance.rows.exists():
            if not self._run._amend:
                raise RecordConflict("The manifests that this one corrects have rows to remove; restart with --amend.")
            self._runner.raise_if_stopping()
            with self._runner.transaction():
                archive = inheritance.remove_some(self._step.size_in(self._run))
                self._runner.record(None, last=False)
                steps.save_records(self._row.pk, archive)
            reset_queries()

    def _list_missing(self, inheritance: EarlierRows, seen: SeenKeys) -> None:
        with self._runner.transaction():
            self._runner.record(None, last=False)
            steps.forget_missing(self._history.series)
        for page in filter(None, inheritance.missing(seen)):
            self._runner.raise_if_stopping()
            with self._runner.transaction():
                self._runner.record(None, last=False)
                steps.save_records(self._row.pk, page)
