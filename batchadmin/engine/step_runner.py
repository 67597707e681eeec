"""Runs one step. Its work, counts, contexts and position always share a transaction."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from django.db import reset_queries

from batchadmin import signals, typed_json
from batchadmin.definition.flow import Node
from batchadmin.definition.steps import AGAIN, ChunkStep, Decision, TaskStep
from batchadmin.definition.transitions import check_exit_code
from batchadmin.engine.contexts import ContextSaver
from batchadmin.engine.ownership import Ownership
from batchadmin.engine.run import Run
from batchadmin.engine.verdicts import Verdicts
from batchadmin.errors import BatchError, SkipLimitExceeded
from batchadmin.items.chunk import Chunk
from batchadmin.items.csv_reader import CsvReader
from batchadmin.items.generator_reader import generator_chunks
from batchadmin.items.model_writer import ModelWriter
from batchadmin.manifests.pinning import pinned_layout
from batchadmin.repository import database, steps
from batchadmin.repository.models import Reject, StepExecution


class StepRunner:
    def __init__(self, run: Run, row: StepExecution, owner: Ownership, raise_if_stopping: Callable[[], None]) -> None:
        self.run, self.row = run, row
        self._owner, self._raise_if_stopping = owner, raise_if_stopping
        self._contexts = ContextSaver(run, row.pk)
        run.exit_code = row.checkpoint.exit_code

    def run_task(self, step: TaskStep) -> None:
        while True:
            with self._owner.transaction():
                finished = step.task(self.run) is not AGAIN
                self._record(steps.Progress(cursor=None, records=0), last=finished)
            if finished:
                return
            reset_queries()
            self._raise_if_stopping()

    def decide(self, step: Decision, node: Node) -> None:
        with self._owner.transaction():
            self.run.exit_code = check_exit_code(step.decide(self.run))
            if node.route(self.run.exit_code) is None:
                raise BatchError(
                    f"The answer {self.run.exit_code!r} matches none of {', '.join(step.on)}; add it to `on`."
                )
            self._record(steps.Progress(cursor=None, records=0), last=True)

    def complete(self, exit_code: str) -> None:
        """For a step whose work was committed by the steps or the job inside it."""
        self.run.exit_code = exit_code
        with self._owner.transaction():
            self._record(None, last=True)

    def run_chunks(self, step: ChunkStep) -> None:
        position, rejected = self.row.checkpoint.position, self.run.totals(step.name).rejected
        with self._open_reader(step) as chunks:
            for chunk in chunks:
                if chunk.size:  # a stop that comes with the end of input has nothing left to stop
                    self._raise_if_stopping()
                with self._owner.transaction():
                    progress = self._work_on(step, chunk).progress(position)
                    self._enforce_reject_limit(rejected, list(progress.rejects))
                    self._record(progress if chunk.size else None, chunk.last)
                position, rejected = position + chunk.size, rejected + len(progress.rejects)
                if chunk.size:
                    signals.chunk_committed.send_robust(
                        self.run.job, run=self.run, position=position, total=self.row.checkpoint.total
                    )
                reset_queries()  # under DEBUG, Django would keep them

    @contextmanager
    def _open_reader(self, step: ChunkStep) -> Iterator[Iterator[Chunk]]:
        cursor = typed_json.loads(self.row.checkpoint.cursor)
        size = self.run.params.get("chunk_size") or step.chunk_size
        with ExitStack() as stack:
            if isinstance(step.reader, CsvReader):
                layout = pinned_layout(self.run.job, self.run._pinned(), step.name)
                yield step.reader.chunks(stack.enter_context(self.run.open_source()), layout, cursor, size)
            else:
                stack.enter_context(database.without_open_cursors())
                pairs: Any = step.reader(self.run, cursor)
                if hasattr(pairs, "close"):
                    stack.enter_context(closing(pairs))
                yield self._refusing_context_changes(generator_chunks(pairs, size))

    def _refusing_context_changes(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        """A reader runs ahead of the commit, so a restart would make part of its change twice."""
        before = self._contexts.encoded()
        for chunk in chunks:
            if self._contexts.encoded() != before:
                raise BatchError("The reader changed a context; keep its state in the cursor, or use the processor.")
            yield chunk
            before = self._contexts.encoded()

    def _work_on(self, step: ChunkStep, chunk: Chunk) -> Verdicts:
        verdicts = self.run._verdicts = Verdicts(chunk)
        if processor := step.processor:
            verdicts.process(lambda item: processor(item, self.run))
        if items := verdicts.to_write:
            # A writer function gets a list of its own, which it may sort or empty.
            step.writer(items if isinstance(step.writer, ModelWriter) else list(items), self.run)
        self.run._verdicts = None
        return verdicts

    def _enforce_reject_limit(self, before: int, rejects: list[Reject]) -> None:
        limit = self.run.params["max_rejects"] or 0
        if over := rejects[max(limit - before, 0) :]:
            raise SkipLimitExceeded(
                f"{str(over[0]).capitalize()} would pass the limit of max_rejects={limit}. "
                f"{over[0].error_type}: {over[0].reason.rstrip('.')}. To set it aside and carry on, "
                f"restart with max_rejects={before + len(rejects)} or more."
            )

    def _record(self, progress: steps.Progress | None, last: bool) -> None:
        exit_code = check_exit_code(self.run.exit_code)
        database.check_deferred_constraints()
        self._owner.fence()
        if progress:
            steps.save_progress(self.row.pk, progress, exit_code)
        self._contexts.save()
        if last:
            steps.complete(self.row.pk, exit_code)
