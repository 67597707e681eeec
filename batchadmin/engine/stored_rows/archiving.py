"""Changes stored rows a chunk at a time, under the step's lease. The old values commit with each change."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.db import reset_queries

from batchadmin import plain_json
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.items.stored_rows import StoredRow
from batchadmin.repository import steps
from batchadmin.repository.models import Amendment


class Archiver:
    def __init__(self, runner: StepRunner, table: str | None = None) -> None:
        """`table` is for a step that changes several."""
        self._runner = runner
        self._table = table
        self._is_together = False

    @contextmanager
    def chunk(self) -> Iterator[list[Amendment]]:
        """A transaction. Add what it changes to the list."""
        self._runner.raise_if_stopping()
        archive: list[Amendment] = []
        with self._runner.transaction():
            yield archive
            if not self._is_together:  # it checks foreign keys, which need hold only at the end
                self._runner.record(None, last=False)
            for change in archive:
                change.table = self._table
            steps.save_records(self._runner.row.pk, archive)
        reset_queries()

    @contextmanager
    def together(self, *, is_wanted: bool) -> Iterator[None]:
        """With `is_wanted`, the chunks inside the block commit as one transaction."""
        if not is_wanted:
            yield
            return
        with self._runner.as_one_transaction():
            self._is_together = True
            yield
            self._is_together = False


def removal_of(row: StoredRow) -> Amendment:
    return Amendment(kind=Amendment.Kind.REMOVED, key=row.label or row.key, before=plain_json.dumps(row.values))


def change_of(kind: Amendment.Kind, names: Sequence[str], before: StoredRow, after: StoredRow) -> Amendment:
    return Amendment(
        kind=kind,
        key=before.label,
        before=plain_json.dumps({name: before.values[name] for name in names}),
        after=plain_json.dumps({name: after.values[name] for name in names}),
    )
