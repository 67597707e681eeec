"""Works out, pass by pass, which records are already present, so that their processor leaves no write behind.

Only the writer knows which they are, and it needs the processor's output to tell. So the first pass finds them, and
is undone. The next processes them in savepoints that are rolled back, and still gives their outputs to the writer.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from django.db import connection, transaction

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.chunks.outcomes import ChunkOutcomes
from batchadmin.errors import BatchError
from batchadmin.repository import ledger

Record = tuple[int, Any]  # its index in the chunk, and its item


class PresentRecords:
    """For the passes over one list of records. `position` is the number of records before their chunk."""

    def __init__(self, step: ChunkStep, outcomes: ChunkOutcomes, records: Sequence[Record], position: int) -> None:
        self._step = step
        self._outcomes = outcomes
        self._records = records
        self._position = position
        self._expected: set[int] = set()  # to be present, so their writes are rolled back
        self._ordinary: set[int] = set()  # they were not present once their own writes had been rolled back
        self._written: set[int] = set()  # in a pass that was undone
        self._groups_neighbours = True

    def groups(self) -> Iterator[tuple[Sequence[Record], bool]]:
        """The records in their order. Each group comes with whether its writes are to be rolled back."""
        if not self._expected:
            yield self._records, False
            return
        for is_expected, neighbours in groupby(self._records, lambda record: record[0] in self._expected):
            if is_expected and not self._groups_neighbours:
                yield from (([record], True) for record in neighbours)
            else:
                yield list(neighbours), is_expected

    def need_another_pass(self, outputs: Sequence[Record]) -> bool:
        """After a pass in which the processor used the database. `outputs` are what the writer was given."""
        present = self._with_outcome(ledger.PRESENT)
        found = present - self._expected - self._ordinary
        mistaken = self._expected - present
        if not found and not mistaken:
            return False
        self._refuse_if_remembered(found & self._written, outputs)

        written = self._with_outcome(ledger.WRITTEN)
        if self._outcomes.has_too_many_rejects:  # the writer may have given up before it came to these
            mistaken -= written
        else:
            self._written |= written

        self._expected |= found
        if mistaken and self._groups_neighbours:
            self._groups_neighbours = False  # the cause may be a neighbour's write, which it should not have seen
        else:
            self._expected -= mistaken
            self._ordinary |= mistaken
        return bool(found or mistaken)

    def _with_outcome(self, outcome: str) -> set[int]:
        return {index for index, _ in self._records if self._outcomes.outcome_at(index) == outcome}

    def _refuse_if_remembered(self, indexes: Collection[int], outputs: Sequence[Record]) -> None:
        """Code that keeps the keys in memory takes a record that was rolled back for present, and would lose it."""
        doubtful = set(indexes)
        if self._step.chunk_writer.matches_stored_rows:  # it asks the table, where another job has stored it since
            doubtful -= {index for index, _ in outputs}
        if doubtful:
            raise BatchError(
                f"Step {self._step.name} wrote record {self._position + min(doubtful) + 1:,}, and reported it as "
                "already present after that write was rolled back. If another job has stored it meanwhile, restart. "
                "Otherwise the step seems to remember in memory what it has written. Make it look in the database or "
                "a context instead, or declare replay_safe=True if its processor may write for a record twice."
            )


@contextmanager
def rolling_back_writes() -> Iterator[None]:
    """Django drops the `on_commit` callbacks too. The contexts keep their changes."""
    with transaction.atomic():
        yield
        connection.validate_no_broken_transaction()
        transaction.set_rollback(True)
