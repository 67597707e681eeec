"""Works on a chunk so that a rejected record leaves nothing behind, and a skippable error costs only its record."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from django.db import DEFAULT_DB_ALIAS, Error, connections

from batchadmin import db
from batchadmin.definition.steps import REJECT_RECORDS, ChunkStep
from batchadmin.engine.chunks.hidden_text import hiding_fields, without_hidden_text
from batchadmin.engine.chunks.outcomes import ChunkOutcomes
from batchadmin.engine.chunks.savepoints import Savepoint, counting_cursors, savepoint
from batchadmin.engine.steps.other_databases import refusing_writes_elsewhere
from batchadmin.engine.steps.run import Run
from batchadmin.errors import RecordError, is_refused_row, is_unskippable
from batchadmin.items.chunk import Chunk
from batchadmin.repository.models import Reject

_WRITTEN_TABLE = re.compile(r'\s*(?:INSERT(?: OR \w+)? INTO|UPDATE) "?(\w+)', re.IGNORECASE)

Record = tuple[int, Any]  # its index in the chunk, and its item


class _Undo(Exception):
    """A record was rejected, and something may have been written for it."""


class ChunkProcessor:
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
        self.narrows = step.can_be_narrowed and (bool(step.skip) or (step.has_own_code and room > 0))
        self._condemned = (run.params.get(REJECT_RECORDS) or "").split()
        self._tables: set[str] = set()
        self._whole: Savepoint | None = None
        self.verdicts = ChunkOutcomes(Chunk((), (), None, False, str), room)
        self.rollbacks = 0

    def run(self, chunk: Chunk, checks_foreign_keys: bool = False) -> ChunkOutcomes:
        """In a transaction. Once the limit is passed it stops early, since the chunk cannot commit."""
        step, run = self._step, self._run
        verdicts = self.verdicts = ChunkOutcomes(
            without_hidden_text(chunk, step, run), self._room, lambda: bool(hiding_fields(step, run))
        )
        with ExitStack() as stack:
            stack.enter_context(refusing_writes_elsewhere(step, self._is_model_writers))
            stack.enter_context(verdicts.given_to(run))
            if not self.narrows:
                items, indexes = chunk.items, chunk.indexes
                if step.processor:
                    items, indexes = _apart(self._processed(list(zip(indexes, items, strict=True))))
                verdicts.write(run, step.writer, items, indexes)
                return verdicts
            stack.enter_context(counting_cursors())
            if checks_foreign_keys:
                stack.enter_context(connections[DEFAULT_DB_ALIAS].execute_wrapper(self._note_table))
            self._whole = Savepoint(run, None)
            spans = [list(zip(chunk.indexes, chunk.items, strict=True))]
            while spans:
                parts = self._settle(spans.pop())
                if verdicts.has_too_many_rejects:
                    break
                if parts:
                    self._between_spans()
                spans += filter(None, reversed(parts))
        return verdicts

    def put_back(self) -> None:
        """After the commit was refused, so that the same items can be worked on again."""
        if self._whole:
            self._whole.restore()

    def _note_table(self, execute: Callable[..., Any], sql: Any, *arguments: Any) -> Any:
        if table := _WRITTEN_TABLE.match(str(sql)):
            self._tables.add(table[1])
        return execute(sql, *arguments)

    def _settle(self, records: list[Record]) -> list[list[Record]]:
        """Keeps the work on these records, or undoes it and returns the parts to try instead."""
        verdicts = self.verdicts
        try:
            with verdicts.tentatively(), savepoint(self._run, self._step.databases, self._whole) as point:
                self._work(records, point)
            return []
        except Exception as error:
            rejected = verdicts.undone_rejects
            by_writer = [index for index, (phase, _) in rejected.items() if phase == Reject.Phase.WRITE]
            if isinstance(error, _Undo):
                kept = list(rejected)
            elif by_writer and isinstance(error, Error) and not is_unskippable(error):
                # The writer caught a database error and rejected its record. What came after met a broken savepoint.
                kept = by_writer[:1]
            elif verdicts.processing is not None or not self._skips(error):
                raise
            elif len(records) > 1:
                self.rollbacks += 1
                return [records[: len(records) // 2], records[len(records) // 2 :]]
            else:
                kept, rejected = [records[0][0]], {records[0][0]: (Reject.Phase.WRITE, error)}
        self.rollbacks += 1
        for index in kept:
            verdicts.reject_at(index, *rejected[index])
        return [[record for record in records if not verdicts.is_rejected(record[0])]]

    def _work(self, records: list[Record], point: Savepoint) -> None:
        step, verdicts = self._step, self.verdicts
        if step.processor:
            records = self._processed_in_savepoints(records, point)
        else:
            for _, item in records:
                point.remember(item)
        rejects = verdicts.reject_count
        verdicts.write(self._run, step.writer, *_apart(records))
        must_undo = verdicts.reject_count > rejects and step.may_write_for_rejects and point.has_anything_to_undo
        db.check_deferred_constraints(self._tables)
        if must_undo:
            raise _Undo

    def _processed(self, records: Sequence[Record]) -> list[Record]:
        outputs = (
            (index, self.verdicts.process(self._run, self._step.processor, index, item)) for index, item in records
        )
        return [(index, output) for index, output in outputs if output is not None]

    def _processed_in_savepoints(self, records: list[Record], outer: Savepoint) -> list[Record]:
        """A reject undoes the processing since the last one, and that is done again without it."""
        verdicts, outputs, runs = self.verdicts, list[Record](), [range(len(records))]
        while runs:
            span, found = runs.pop(), []
            try:
                with verdicts.tentatively(), savepoint(self._run, [DEFAULT_DB_ALIAS], outer) as point:
                    for position in span:
                        point.remember(records[position][1])
                        found += self._process_or_skip(records[position], point)
                outputs += found
            except _Undo:
                index = records[position][0]
                rejection = verdicts.undone_rejects[index]
                self.rollbacks += 1
                verdicts.reject_at(index, *rejection)
                runs += filter(None, [range(position + 1, span.stop), range(span.start, position)])
        return outputs

    def _process_or_skip(self, record: Record, point: Savepoint) -> list[Record]:
        index, output = record[0], []
        try:
            output = self._processed([record])
        except Exception as error:
            if not self._skips(error, f"{self._step.name}:{self._position + index + 1}"):
                raise
            self.verdicts.reject_at(index, Reject.Phase.PROCESS, error)
            self.verdicts.processing = None
        if self.verdicts.is_rejected(index) and point.has_anything_to_undo:
            raise _Undo
        return output

    def _skips(self, error: Exception, record: str = "") -> bool:
        if is_unskippable(error) or self._goes_first(error):
            return False
        if self._room > 0 and is_refused_row(error):
            return True
        return isinstance(error, (*self._step.skip, RecordError)) or record in self._condemned

    def _is_model_writers(self, alias: str) -> bool:
        return alias in self._step.databases and self.verdicts.processing is None


def _apart(records: Sequence[Record]) -> tuple[list[Any], list[int]]:
    return [item for _, item in records], [index for index, _ in records]
