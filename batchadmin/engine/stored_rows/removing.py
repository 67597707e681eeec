"""Removes rows so that nothing else goes with them, and nothing is left pointing at them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

from batchadmin.errors import BatchError
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables.fetch import Key
from batchadmin.items.tables.model_behaviour import own_deleting
from batchadmin.items.tables.references import Reference, References
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.text import quoted

IsGoing = Callable[[str, Key], bool]  # whether the row that refers, of this table, will be gone by then too


class Removal:
    def __init__(self, rows: TableRows) -> None:
        self._rows = rows
        self._references = References(rows.model)
        self._references_to_lists = {related: References(related.model) for related in rows.lists}
        # Its rows must go in one transaction, since no order need exist in which they could go a few at a time.
        self.is_all_or_nothing = self._references.refers_to_itself
        # Then a row's delete() could take others with it, so all must have been read for the archive by that time.
        self.may_cascade = self.is_all_or_nothing and bool(rows.save)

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
        rows = self._rows
        labels = {row.primary_key: row.label for row in page}
        list_tables = {related.table for related in rows.lists}
        own = set()  # the references by which child rows and links belong to these rows
        for related, references in self._references_to_lists.items():
            owners = rows.listed_keys(related, page)
            own |= {Reference(owner.primary_key, related.table, key) for key, owner in owners.items()}
            for reference in references.to(list(owners)):
                if not _will_be_gone(reference, is_going, unless_in={rows.table, *list_tables}):
                    return (
                        f"Row {quoted(owners[reference.row].label)} of {rows.table} would be removed with its "
                        f"{related.name}, but a row of {reference.table} refers to one of those"
                    )
        for reference in self._references.to(list(labels)):
            if reference not in own and not _will_be_gone(reference, is_going, unless_in=list_tables):
                return (
                    f"Row {quoted(labels[reference.row])} of {rows.table} would be removed, but a row of "
                    f"{reference.table} refers to it"
                )
        return None

    def page_size(self, wanted: int, total: int) -> int:
        """How many of `total` keys to give to `remove` at a time."""
        return max(total, 1) if self.may_cascade else wanted

    def remove(self, keys: Sequence[str]) -> list[StoredRow]:
        """In a transaction. References are looked for again, now that the rows are locked."""
        page = self._rows.lock_to_remove(keys)
        by_primary_key = {row.primary_key: row for row in page}

        def is_going(table: str, referrer: Key) -> bool:
            return table == self._rows.table and (referrer in by_primary_key or not self.may_cascade)

        problem = self._referred_to(page, is_going)
        if problem:
            raise BatchError(f"{problem}; remove that reference, then restart.")
        if self.may_cascade:
            for primary_key in self._referrers_first(list(by_primary_key)):
                self._rows.delete([by_primary_key[primary_key]])
        else:
            self._rows.delete(page)
        return page

    def _referrers_first(self, primary_keys: list[Key]) -> list[Key]:
        """So that each row's own delete() is called, and no PROTECT stops it. A cycle has no such order."""
        referrers: dict[Key, list[Key]] = {key: [] for key in primary_keys}
        for reference in self._references.to(primary_keys):
            if reference.table == self._rows.table and reference.referrer and reference.referrer != reference.row:
                referrers[reference.row].append(reference.referrer)
        try:
            return list(TopologicalSorter(referrers).static_order())
        except CycleError:
            return primary_keys


def _will_be_gone(reference: Reference, is_going: IsGoing, *, unless_in: Collection[str]) -> bool:
    """Lists go with their parents, a page at a time, so a row of those tables may still be there."""
    if reference.referrer is None or reference.table in unless_in:
        return False
    return is_going(reference.table, reference.referrer)
