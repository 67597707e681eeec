"""Tries writes in a transaction that is always rolled back, to learn what the table makes of them."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import DEFAULT_DB_ALIAS, DatabaseError, models, router, transaction

from batchadmin import db
from batchadmin.error_causes import is_refused_row
from batchadmin.errors import ConstraintViolation
from batchadmin.items.tables.batch import not_stored, violation_from
from batchadmin.items.tables.bulk_write import bulk_insert, bulk_update
from batchadmin.items.tables.fetch import Row, stored_rows
from batchadmin.items.tables.planned_write import Claim, PlannedWrite
from batchadmin.items.tables.restoring import NotRestorable, insert_rows, model_value, update_rows
from batchadmin.items.values.custom_fields import hides_values, without_value
from batchadmin.items.values.model_fields import primary_key_names, storable_fields


class Rehearsal:
    """With `is_archived`, the rows are archived ones, as `restoring.decoded` gives them."""

    def __init__(self, model: type[models.Model], *, is_archived: bool) -> None:
        self._model = model
        self._is_archived = is_archived
        self._alias = router.db_for_write(model)
        self._table = db.table_traits(model)
        self._key_names = primary_key_names(model)

    def problems(self, writes: list[PlannedWrite]) -> dict[int, str]:
        """By position, why the table refused a row. Duplicates and broken references are left out."""
        if not writes:
            return {}
        keys = [write.key for write in writes if write.key]
        present = stored_rows(self._model, self._key_names, keys) if keys else {}
        possible = [write for write in writes if write.key is None or write.key in present]
        problems: dict[int, str] = {}
        try:
            with self._rolled_back():
                self._bisect(possible, problems)
        except DatabaseError as error:
            if not db.lost_a_race(error):
                raise
        return problems

    def avoids_clash(self, write: PlannedWrite, claim: Claim) -> bool:
        """Whether the row gets other values after all, as from a trigger that numbers invoices."""
        if self._table.is_plain:
            return False
        with self._rolled_back():
            if self._attempt([write]):
                return False
            names = [each.attname for each in claim.fields]
            return bool(claim.holder) or not stored_rows(self._model, names, [claim.values])

    @contextmanager
    def _rolled_back(self) -> Iterator[None]:
        """Deferred constraints are never checked in it: they are deferred because they depend on other rows."""
        with db.long_transaction() if self._alias == DEFAULT_DB_ALIAS else transaction.atomic(self._alias):
            yield
            transaction.set_rollback(True, self._alias)

    def _bisect(self, writes: list[PlannedWrite], problems: dict[int, str]) -> None:
        error = self._attempt(writes)
        if error is None:
            return
        if len(writes) > 1:
            middle = len(writes) // 2
            self._bisect(writes[:middle], problems)
            self._bisect(writes[middle:], problems)
        elif not db.is_duplicate(error) and not db.is_broken_reference(error):
            problems[writes[0].position] = self._without_hidden_values(str(violation_from(error)), writes[0].row)

    def _attempt(self, writes: list[PlannedWrite]) -> Exception | None:
        """If the table refuses any of the rows, it undoes them all and returns the cause."""
        alike = defaultdict(list)
        for write in writes:
            alike[write.key is None, frozenset(write.row)].append(write)
        try:
            with transaction.atomic(self._alias):
                for (is_new, _), group in alike.items():
                    if is_new:
                        self._insert(group)
                    else:
                        self._update(group)
        except ConstraintViolation as violation:
            return violation
        except DatabaseError as error:
            if not is_refused_row(error):
                raise
            return error
        return None

    def _insert(self, writes: list[PlannedWrite]) -> None:
        rows = [write.row for write in writes]
        if self._is_archived:
            insert_rows(self._model, rows)
            return
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        inserted = bulk_insert(self._model, columns, len(rows), self._alias, table=self._table)
        # A trigger that sends rows to child tables counts none of them, but they can be found.
        if inserted < len(rows) and not self._can_be_found(writes):
            raise not_stored()

    def _can_be_found(self, writes: list[PlannedWrite]) -> bool:
        sought = defaultdict(set)
        for write in writes:
            if not write.claims:
                return False
            sought[write.claims[0].fields].add(write.claims[0].values)
        return all(
            len(stored_rows(self._model, [each.attname for each in fields], values)) == len(values)
            for fields, values in sought.items()
        )

    def _update(self, writes: list[PlannedWrite]) -> None:
        changes = [(write.key, write.row) for write in writes if write.key]
        if self._is_archived:
            update_rows(self._model, changes)
            return
        columns = {name: [row[name] for _, row in changes] for name in writes[0].row if name not in self._key_names}
        if columns:
            keys = dict(zip(self._key_names, zip(*(key for key, _ in changes), strict=True), strict=True))
            bulk_update(self._model, self._key_names, {**columns, **keys})

    def _without_hidden_values(self, message: str, row: Row) -> str:
        """A trigger's message may repeat a value."""
        for each in storable_fields(self._model):
            if each.attname not in row or not hides_values(each):
                continue
            value = row[each.attname]
            if self._is_archived:
                with suppress(NotRestorable):
                    value = model_value(each, value)
            for part in value if isinstance(value, list) else [value]:
                message = without_value(message, part)
        return message
