"""Reads a step's chunks, and commits one after another."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from batchadmin import typed_json
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.chunks.exports import partial_file
from batchadmin.engine.chunks.exports.draft import StoredDraft
from batchadmin.engine.chunks.exports.publishing import Publisher
from batchadmin.engine.chunks.reading import ReadAhead, open_chunks
from batchadmin.engine.chunks.reject_limit import RejectLimit
from batchadmin.engine.chunks.seen_keys import SeenKeys
from batchadmin.engine.chunks.transaction import ChunkTransactions
from batchadmin.engine.steps.retry import Retrier
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.errors import BatchError
from batchadmin.items.chunk import Chunk
from batchadmin.items.protocols import WriterStart
from batchadmin.repository import step_history


class ChunkRunner:
    """For a whole step, or one partition of it. `amendable` are the manifests whose rows the writer may replace."""

    def __init__(
        self,
        step: ChunkStep,
        runner: StepRunner,
        retrier: Retrier,
        history: step_history.StepHistory,
        limit: RejectLimit,
        amendable: Sequence[str],
    ) -> None:
        self._step = step
        self._runner = runner
        self._retrier = retrier
        self._history = history
        self._limit = limit
        self._amendable = amendable
        self._read_ahead = ReadAhead(is_for_the_ledger=True)

    def run(self) -> None:
        runner = self._runner
        writer = self._step.chunk_writer
        was_exhausted = runner.row.checkpoint.exhausted
        with ExitStack() as stack:
            seen = None
            is_jobs_own_keyed = writer.has_natural_key and not writer.matches_stored_rows
            if self._amendable or writer.updates_rows or is_jobs_own_keyed:
                seen = stack.enter_context(closing(SeenKeys.of_steps(self._history.series)))
            draft = StoredDraft(self._history.series) if writer.writes_a_file else None
            publisher = self._begin_export(draft) if draft else None
            session = stack.enter_context(closing(writer.open(runner.run, self._writer_start(seen, draft))))
            for name in ("write", "save", "finish"):
                self._step.require_plain_function(f"writer's {name}", getattr(session, name))
            ends_with_last_chunk = not session.has_work_at_end and not was_exhausted
            if not was_exhausted:
                transactions = ChunkTransactions(
                    self._step,
                    runner,
                    self._retrier,
                    session,
                    self._limit,
                    completes_step=ends_with_last_chunk,
                    seen=seen,
                )
                self._commit_all(transactions)
            if publisher and (file := session.whole_file()):
                publisher.publish(file)
            session.finish()
            if not ends_with_last_chunk:
                runner.complete(runner.run.exit_code)
            if publisher:
                publisher.tidy_up()

    def _begin_export(self, draft: StoredDraft) -> Publisher:
        """A fault with the target is found before any record is read."""
        writer = self._step.chunk_writer
        (target,) = writer.files_written(self._runner.run)
        if problem := writer.why_not_target(target, self._runner.row.checkpoint.output):
            raise BatchError(problem)
        publisher = Publisher(self._runner, target)
        partial_file.move_into_draft(self._runner, draft, target)
        return publisher

    def _commit_all(self, transactions: ChunkTransactions) -> None:
        with paced_chunks(self._step, self._runner, self._retrier, self._read_ahead) as chunks:
            for chunk in chunks:
                if chunk.size:  # a stop that comes with the end of input has nothing left to stop
                    self._runner.raise_if_stopping()
                transactions.commit(chunk)

    def _writer_start(self, seen: SeenKeys | None, draft: StoredDraft | None) -> WriterStart:
        return WriterStart(
            state=self._runner.row.checkpoint.output,
            draft=draft,
            amendable=self._amendable,
            was_accepted=seen.was_accepted if seen else lambda key: False,
            read_ahead=self._read_ahead.fetch,
        )


@contextmanager
def paced_chunks(
    step: ChunkStep, runner: StepRunner, retrier: Retrier, read_ahead: ReadAhead | None = None
) -> Iterator[Iterator[Chunk]]:
    """The chunks after the checkpoint. A pause or throttle comes before each is read, so that it is not stale."""

    def wait_for_throttle() -> None:
        while step.throttle and (seconds := step.throttle(runner.run)):
            runner.wait(seconds)

    def paced(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        wait_for_throttle()
        for chunk in chunks:
            yield chunk
            if chunk.last:
                return
            if step.pause:
                runner.wait(step.pause)
            wait_for_throttle()

    cursor = typed_json.loads(runner.row.checkpoint.cursor)
    with open_chunks(runner.run, step, cursor, retrier, read_ahead) as chunks:
        yield paced(chunks)
