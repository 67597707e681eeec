"""What an undo is to do to one table."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from batchadmin.engine.stored_rows.effect import Effect
from batchadmin.engine.undo.family import WrittenTable
from batchadmin.engine.undo.reversals import Reversal
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables.fetch import Key
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.spill import DiskDict


@dataclass(frozen=True)
class TableUndo:
    table: WrittenTable
    reversals: DiskDict[Reversal]
    effect: Effect

    @property
    def rows(self) -> TableRows:
        return self.table.rows

    def rows_to_remove(self) -> Iterator[list[StoredRow]]:
        for page in self.reversals.pages():
            yield list(self.rows.find(key for key, each in page.items() if each.inserted).values())

    def losing_any_of(self, names: Collection[str]) -> Callable[[Sequence[Key]], set[Key]]:
        """A function that picks the rows which will go, or will get an old value back in one of these fields."""

        def pick(primary_keys: Sequence[Key]) -> set[Key]:
            rows = {row.key: row for row in self.rows.with_primary_keys(primary_keys)}
            return {
                rows[key].primary_key
                for key, each in self.reversals.among(rows).items()
                if each.inserted or any(name in names for name in each.changed_names)
            }

        return pick
