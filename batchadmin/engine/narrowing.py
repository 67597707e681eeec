"""Works on a chunk so that a rejected record leaves nothing behind, and a skippable error costs only its record."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

from django.db import DEFAULT_DB_ALIAS, DataError, Error, IntegrityError, InterfaceError, OperationalError, transaction
from django.db import connections as all_connections

from batchadmin.definition.steps import REJECT_RECORDS, ChunkStep
from batchadmin.engine.contexts import encoded_contexts
from batchadmin.engine.run import Run
from batchadmin.engine.verdicts import Verdicts
from batchadmin.errors import BatchError, RecordError
from batchadmin.items.chunk import Chunk, pristine
from batchadmin.items.model_writer import ModelWriter
from batchadmin.repository import database

_READS = re.compile(r"[\s(]*SELECT\b", re.IGNORECASE)
_WRITTEN_TABLE = re.compile(r'\s*(?:INSERT(?: OR \w+)? INTO|UPDATE) "?(\w+)', re.IGNORECASE)
_WRITES = re.compile(r"\s*(?:WITH\b.*)?\b(?:INSERT|(?<!FOR )UPDATE|DELETE|MERGE|TRUNCATE)\s", re.IGNORECASE | re.DOTALL)


def is_no_records_fault(error: BaseException) -> bool:
    """Even `skip=Exception` must not turn an outage, or a mistake in the job, into rejects."""
    ours = isinstance(error, BatchError) and not isinstance(error, RecordError)
    return ours or isinstance(error, OperationalError | InterfaceError | MemoryError)


class _Undo(Exception):
    """The span rejected a record for which something may have been written."""


class ChunkWork:
    """`room` is how many more rejects the limit allows. `goes_first(error)` says that a retry takes the error."""

    def __init__(
        self,
        step: ChunkStep,
        run: Run,
        position: int,
        room: float,
        goes_first: Callable[[Exception], bool] = lambda error: False,
        between_spans: Callable[[], None] = lambda: None,
    ) -> None:
        self._step, self._run, self._position, self._room = step, run, position, room
        self._goes_first, self._between_spans = goes_first, between_spans
        has_own_code = step.processor is not None or not isinstance(step.writer, ModelWriter)
        self.narrows = bool(step.skip) or (has_own_code and room > 0)
        self._skipped = (*step.skip, RecordError, *((IntegrityError, DataError) if room > 0 else ()))
        self._condemned = (run.params.get(REJECT_RECORDS) or "").split()
        self._writes, self._tables = 0, set[str]()
        self.verdicts = Verdicts(Chunk((), (), None, False, str))
        self._checks_foreign_keys = False
        self.rollbacks = 0

    def run(self, chunk: Chunk, checks_foreign_keys: bool = False) -> Verdicts:
        """In a transaction. Once the limit is passed it stops early, since the chunk cannot commit."""
        self.verdicts, self._checks_foreign_keys = Verdicts(chunk), checks_foreign_keys
        with _refusing_other_databases(self._step):
            if not self.narrows:
                self.verdicts.work(self._run, self._step.processor, self._step.writer, chunk.items, chunk.indexes)
                return self.verdicts
            spans = [range(len(chunk.items))]
            with all_connections[DEFAULT_DB_ALIAS].execute_wrapper(self._count_writes):
                while spans:
                    if parts := self._settle(chunk, spans.pop()):
                        self._between_spans()
                    elif self.verdicts.reject_count > self._room:
                        break
                    spans += reversed(parts)
        return self.verdicts

    def _count_writes(self, execute: Callable[..., Any], sql: Any, *arguments: Any) -> Any:
        if not _READS.match(text := str(sql)):
            self._writes += 1
            self._tables.update(table[1] for table in [_WRITTEN_TABLE.match(text)] if table)
        return execute(sql, *arguments)

    def _settle(self, chunk: Chunk, span: range) -> list[range]:
        """Keeps the span's work, or undoes it and returns the parts to try instead."""
        run, verdicts = self._run, self.verdicts
        indexes, contexts = chunk.indexes[span.start : span.stop], deepcopy((run.context, run.job_context))
        try:
            with verdicts.tentatively(), ExitStack() as stack:
                for alias in self._step.databases:
                    stack.enter_context(transaction.atomic(alias))
                self._work([pristine(chunk.items[position]) for position in span], indexes)
            return []
        except Exception as error:
            culprit, rejected = verdicts.processing, verdicts.undone_rejects
            # The job's code may catch a database error and reject its record, which breaks the savepoint.
            is_broken = rejected and isinstance(error, Error) and not is_no_records_fault(error)
            if not (isinstance(error, _Undo) or is_broken or (culprit is None and self._skips(error))):
                raise
            run.context, run.job_context = contexts
            self.rollbacks += 1
            if len(span) == 1:
                verdicts.reject_alone(indexes[0], rejected.get(indexes[0]), error)
                return []
        if culprit is None:
            return [span[: len(span) // 2], span[len(span) // 2 :]]
        at = indexes.index(culprit)
        return [part for part in (span[:at], span[at : at + 1], span[at + 1 :]) if part]

    def _work(self, items: list[Any], indexes: Any) -> None:
        step, run, verdicts = self._step, self._run, self.verdicts
        contexts, writes, writes_by_processor = encoded_contexts(run), self._writes, 0

        def process(item: Any, run: Run) -> Any:
            nonlocal writes_by_processor
            assert step.processor and verdicts.processing is not None
            before, rejects, output, is_broken = self._writes, verdicts.reject_count, None, False
            try:
                output = step.processor(item, run)
            except Exception as error:
                if not self._skips(error, f"{step.name}:{self._position + verdicts.processing + 1}"):
                    raise
                verdicts.reject(item, error)
                is_broken = isinstance(error, Error)
            writes_by_processor += self._writes - before
            if verdicts.reject_count > rejects and (
                is_broken or self._writes > before or encoded_contexts(run) != contexts
            ):
                raise _Undo
            return output

        by_writer = verdicts.work(run, step.processor and process, step.writer, items, indexes)
        # A ModelWriter stores nothing for a record that it rejects.
        has_written = writes_by_processor if isinstance(step.writer, ModelWriter) else self._writes > writes
        if by_writer and (has_written or encoded_contexts(run) != contexts):
            raise _Undo
        database.check_deferred_constraints(self._tables if self._checks_foreign_keys else ())

    def _skips(self, error: Exception, record: str = "") -> bool:
        if is_no_records_fault(error) or self._goes_first(error):
            return False
        return isinstance(error, self._skipped) or record in self._condemned


@contextmanager
def _refusing_other_databases(step: ChunkStep) -> Iterator[None]:
    def refuse_writes(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
        if _WRITES.match(str(sql)):
            raise BatchError(
                f"Step {step.name} writes to the database {context['connection'].alias!r}, which cannot commit with "
                "the checkpoint, so a chunk may be repeated; make that harmless, and declare replay_safe=True."
            )
        return execute(sql, params, many, context)

    with ExitStack() as stack:
        for alias in () if step.replay_safe else set(all_connections) - set(step.databases):
            stack.enter_context(all_connections[alias].execute_wrapper(refuse_writes))
        yield
