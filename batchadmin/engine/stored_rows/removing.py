"""Removes rows so that nothing else goes with them, and nothing is left pointing at them."""

from collections.abc import Callable, Iterable, Sequence

from batchadmin.errors import BatchError
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables.fetch import Key
from batchadmin.items.tables.model_behaviour import own_deleting
from batchadmin.items.tables.references import References
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.text import quoted

IsGoing = Callable[[str, Key], bool]  # whether the row that refers, of this table, will be gone by then too


class Removal:
    def __init__(self, rows: TableRows) -> None:
        self._rows = rows
        self._references = References(rows.model)
        # Its rows must go in one transaction, since no order need exist in which they could go a few at a time.
        self.is_all_or_nothing = self._references.refers_to_itself

    def obstacle(self, pages: Iterable[Sequence[StoredRow]], is_going: IsGoing) -> str | None:
        """Why these rows cannot all be removed, as a sentence without its full stop."""
        skipped = own_deleting(self._rows.model) if self._rows.save is None else []
        for page in pages:
            if page and skipped:
                return (
                    f"Removing rows of {self._rows.model._meta.label} in bulk would skip {', '.join(skipped)}, and "
                    "its ModelWriter has not chosen save=True or save=False"
                )
            problem = self._referred_to(page, is_going)
            if problem:
                return problem
        return None

    def _referred_to(self, page: Sequence[StoredRow], is_going: IsGoing) -> str | None:
        labels = {row.primary_key: row.label for row in page}
        for reference in self._references.to(list(labels)):
            if reference.referrer is None or not is_going(reference.table, reference.referrer):
                return (
                    f"Row {quoted(labels[reference.row])} of {self._rows.table} would be removed, but a row of "
                    f"{reference.table} refers to it"
                )
        return None

    def remove(self, keys: Sequence[str]) -> list[StoredRow]:
        """In a transaction. References are looked for again, now that the rows are locked."""
        page = self._rows.lock_to_remove(keys)
        problem = self._referred_to(page, lambda table, referrer: table == self._rows.table)
        if problem:
            raise BatchError(f"{problem}; remove that reference, then restart.")
        self._rows.delete(page)
        return page
