"""Finds out which rows a table would refuse, without keeping any write.

A false alarm would block good work, and a miss only puts a failure off. So whatever is in doubt is let through.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Self

from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections, models, router, transaction

from batchadmin import db
from batchadmin.errors import ConstraintViolation, InvalidJobDefinition, is_refused_row
from batchadmin.items.tables.batch import not_stored, violation_from
from batchadmin.items.tables.bulk_write import bulk_insert, bulk_update
from batchadmin.items.tables.fetch import Key, Row, rows_for_history, stored_rows
from batchadmin.items.tables.restoring import NotRestorable, insert_rows, model_value, update_rows
from batchadmin.items.values.custom_fields import (
    can_be_looked_up,
    column_value,
    converts_values,
    hides_values,
    overrides,
    shown,
    without_value,
)
from batchadmin.items.values.model_fields import is_stamped, known_default, storable_fields, unique_sets
from batchadmin.spill import DiskDict

UniqueSet = tuple[models.Field, ...]


@dataclass
class _Claim:
    """The values that a row will have in one set of unique fields."""

    fields: UniqueSet
    values: Key  # as the model has them
    text: str  # the same for any two rows that clash
    holder: Key | None = None  # another stored row that has these values now


@dataclass
class _Write:
    position: int
    key: Key | None
    row: Row
    claims: list[_Claim] = field(default_factory=list)


class Foresight:
    """Judges the rows of one operation, a page at a time, in the order in which they will be written.

    `giving_way` picks, among stored rows, those that will have been removed or changed by then. With `is_archived`
    the rows are decoded ones, for `restoring.py`. A rehearsal of new rows uses up the automatic ids that it draws.
    """

    def __init__(
        self,
        model: type[models.Model],
        giving_way: Callable[[Sequence[Key]], Collection[Key]],
        *,
        rehearses: bool,
        is_archived: bool = False,
    ) -> None:
        self._model = model
        self._giving_way = giving_way
        self._rehearses = rehearses
        self._is_archived = is_archived
        self._alias = router.db_for_write(model)
        self._table = db.table_traits(model)
        self._key_names = [each.attname for each in model._meta.pk_fields]
        self._unique_sets = _checkable_sets(model)
        self._other_sets = [each for each in self._unique_sets if set(each) != set(model._meta.pk_fields)]
        self._claimed: DiskDict[None] = DiskDict()
        self._claims_by_row: DiskDict[list[str]] = DiskDict()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._claimed.close()
        self._claims_by_row.close()

    def problems(self, rows: Sequence[tuple[Key | None, Row]]) -> dict[int, str]:
        """By position, why a row would be refused. A row with a key has new values for that stored row."""
        writes = [_Write(position, key, row) for position, (key, row) in enumerate(rows)]
        writes = self._without_second_writes(writes)
        for fields in self._unique_sets:
            self._add_claims(fields, writes)
        problems = self._rehearse([write for write in writes if not any(claim.holder for claim in write.claims)])

        claims = [claim for write in writes for claim in write.claims]
        holders = list(dict.fromkeys(claim.holder for claim in claims if claim.holder))
        staying = set(holders).difference(self._giving_way(holders)) if holders else set()
        taken = set(self._claimed.among(claim.text for claim in claims))
        accepted = []
        for write in writes:
            if write.position in problems:
                continue
            clash = self._clash(write, staying, taken)
            if clash:
                problems[write.position] = clash
            else:
                taken.update(claim.text for claim in write.claims)
                accepted.append(write)
        self._remember(accepted)
        return dict(sorted(problems.items()))

    # Rows that are written twice

    def _without_second_writes(self, writes: list[_Write]) -> list[_Write]:
        """The table cannot show what a second change to a row would meet, and that change may free its values."""
        if not self._follows_rows() or all(write.key is None for write in writes):
            return writes
        names = [self._name_of(write) for write in writes]
        earlier = self._claims_by_row.among(name for name in names if name)
        seen = set(earlier)
        repeated = set()
        for write, name in zip(writes, names, strict=True):
            if name and write.key is not None and name in seen:
                repeated.add(name)
            elif name:
                seen.add(name)
        self._claimed.discard(text for name in repeated for text in earlier.get(name, ()))
        self._claims_by_row.update({name: [] for name in repeated})
        return [write for write, name in zip(writes, names, strict=True) if name not in repeated]

    def _follows_rows(self) -> bool:
        return self._rehearses or bool(self._other_sets)

    def _name_of(self, write: _Write) -> str | None:
        """Its primary key as text, if that is known."""
        key_fields = self._model._meta.pk_fields
        key = write.key or self._values(key_fields, write, {})
        return _text(key_fields, key) if key else None

    def _remember(self, writes: list[_Write]) -> None:
        self._claimed.update({claim.text: None for write in writes for claim in write.claims})
        if not self._follows_rows():
            return
        by_row = {}
        for write in writes:
            name = self._name_of(write)
            if name:
                by_row[name] = [claim.text for claim in write.claims if claim.fields in self._other_sets]
        self._claims_by_row.update(by_row)

    # Unique fields

    def _add_claims(self, fields: UniqueSet, writes: list[_Write]) -> None:
        names = [each.attname for each in fields]
        may_change = fields in self._other_sets
        touching = [
            write for write in writes if write.key is None or (may_change and not write.row.keys().isdisjoint(names))
        ]
        partial = [write.key for write in touching if write.key and not all(name in write.row for name in names)]
        stored = rows_for_history(self._model, self._key_names, partial, names) if partial else {}

        claims = []
        for write in touching:
            values = self._values(fields, write, stored)
            if values:
                claims.append((write, _Claim(fields, values, _text(fields, values))))
        if not claims:
            return
        holders = stored_rows(self._model, names, [claim.values for _, claim in claims], self._key_names)
        for write, claim in claims:
            write.claims.append(claim)
            if claim.values in holders:
                holder = tuple(holders[claim.values][name] for name in self._key_names)
                if write.key is None or self._name_of(write) != _text(self._model._meta.pk_fields, holder):
                    claim.holder = holder

    def _values(self, fields: Sequence[models.Field], write: _Write, stored: dict[Key, Row]) -> Key | None:
        """None if any is NULL, which clashes with nothing, or cannot be known."""
        values = []
        for each in fields:
            if each.attname in write.row:
                value = write.row[each.attname]
                if self._is_archived:
                    value = _searchable(each, value)
            elif write.key is None:
                value = self._certain_default(each)
            elif write.key in stored and not getattr(each, "auto_now", False):
                value = _searchable(each, stored[write.key][each.attname])
            else:
                return None
            if value is None or hasattr(value, "resolve_expression") or isinstance(value, list | dict):
                return None
            values.append(bytes(value) if isinstance(value, memoryview | bytearray) else value)
        return tuple(values)

    def _certain_default(self, absent: models.Field) -> Any:
        """Rows that are not rehearsed may go through the model's save(), which can fill in anything."""
        if not self._rehearses or callable(absent.default) or is_stamped(absent):
            return None
        default = known_default(absent)
        return None if default is models.NOT_PROVIDED else default

    def _clash(self, write: _Write, staying: set[Key], taken: set[str]) -> str | None:
        for claim in write.claims:
            if claim.holder in staying:
                whose = "a stored row"
            elif claim.text in taken:
                whose = "an earlier row"
            else:
                continue
            if not self._is_avoided_by_table(write, claim):
                pairs = zip(claim.fields, claim.values, strict=True)
                values = " and ".join(f"{each.name} {shown(each, value)}" for each, value in pairs)
                return f"{whose} already has {values}, which must be unique"
        return None

    def _is_avoided_by_table(self, write: _Write, claim: _Claim) -> bool:
        """A trigger or a rule may give the row other values, as one that numbers invoices does."""
        if self._table.is_plain or not self._rehearses:
            return False
        with self._rolled_back():
            if self._attempt([write]):
                return False
            names = [each.attname for each in claim.fields]
            return bool(claim.holder) or not stored_rows(self._model, names, [claim.values])

    # Rehearsing

    def _rehearse(self, writes: list[_Write]) -> dict[int, str]:
        if not self._rehearses or not writes:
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

    @contextmanager
    def _rolled_back(self) -> Iterator[None]:
        """Deferred constraints are never checked in it: they are deferred because they depend on other rows."""
        with db.writing() if self._alias == DEFAULT_DB_ALIAS else transaction.atomic(self._alias):
            yield
            transaction.set_rollback(True, self._alias)

    def _bisect(self, writes: list[_Write], problems: dict[int, str]) -> None:
        error = self._attempt(writes)
        if error is None:
            return
        if len(writes) > 1:
            middle = len(writes) // 2
            self._bisect(writes[:middle], problems)
            self._bisect(writes[middle:], problems)
        elif not db.is_duplicate(error) and not db.is_broken_reference(error):
            problems[writes[0].position] = self._without_hidden_values(str(violation_from(error)), writes[0].row)

    def _attempt(self, writes: list[_Write]) -> Exception | None:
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

    def _insert(self, writes: list[_Write]) -> None:
        rows = [write.row for write in writes]
        if self._is_archived:
            insert_rows(self._model, rows)
            return
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        inserted = bulk_insert(self._model, columns, len(rows), self._alias, table=self._table)
        # A trigger that sends rows to child tables counts none of them, but they can be found.
        if inserted < len(rows) and not self._can_be_found(writes):
            raise not_stored()

    def _can_be_found(self, writes: list[_Write]) -> bool:
        sought = defaultdict(set)
        for write in writes:
            if not write.claims:
                return False
            sought[write.claims[0].fields].add(write.claims[0].values)
        return all(
            len(stored_rows(self._model, [each.attname for each in fields], values)) == len(values)
            for fields, values in sought.items()
        )

    def _update(self, writes: list[_Write]) -> None:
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


def missing_parents(model: type[models.Model], rows: Sequence[Row]) -> list[tuple[int, models.ForeignKey, Any]]:
    """The position, field and value of each reference that a constraint would refuse if the row were alone.

    The rows may be decoded ones. A parent that is itself among them counts as missing.
    """
    missing = []
    for foreign_key in storable_fields(model):
        if not isinstance(foreign_key, models.ForeignKey) or not foreign_key.db_constraint:  # type: ignore[attr-defined]
            continue
        target = foreign_key.target_field
        if not _can_be_searched(target):
            continue
        given = {position: row.get(foreign_key.attname) for position, row in enumerate(rows)}
        given = {
            at: value for at, value in given.items() if value is not None and not hasattr(value, "resolve_expression")
        }
        absent = set(given.values()) - _stored_among(target, set(given.values()))
        missing += [(position, foreign_key, value) for position, value in given.items() if value in absent]
    return sorted(missing, key=lambda each: each[0])


def _stored_among(target: models.Field, values: set[Any]) -> set[Any]:
    meanings = [(value, value) for value in values]
    if converts_values(target):  # nothing says whether these are the model's values or the column's
        meanings += [(value, _searchable(target, value)) for value in values]
    sought = [(meaning,) for _, meaning in meanings if meaning is not None]
    found = stored_rows(target.model, [target.attname], sought)
    return {value for value, meaning in meanings if (meaning,) in found}


def _checkable_sets(model: type[models.Model]) -> list[UniqueSet]:
    meta = (model._meta.concrete_model or model)._meta
    try:
        declared = unique_sets(model)
    except InvalidJobDefinition:  # a constraint names a generated field
        declared = [set(meta.pk_fields), *({each} for each in meta.concrete_fields if each.unique)]
    # Django does not create a constraint that has an option which the database lacks.
    features = connections[router.db_for_write(model)].features
    for constraint in meta.total_unique_constraints:
        options: Any = constraint
        lacks_include = options.include and not features.supports_covering_indexes
        lacks_nulls = options.nulls_distinct is not None and not features.supports_nulls_distinct_unique_constraints
        fields = {meta.get_field(name) for name in constraint.fields}
        if (lacks_include or lacks_nulls) and not constraint.deferrable and fields in declared:
            declared.remove(fields)  # type: ignore[arg-type]
    in_order = (tuple(sorted(fields)) for fields in declared if all(map(_can_be_searched, fields)))
    return list(dict.fromkeys(in_order))


def _can_be_searched(each: models.Field) -> bool:
    if getattr(each, "generated", False) or isinstance(each, models.JSONField):
        return False
    converts_only_when_saved = overrides(each, "get_db_prep_save") and not overrides(each, "get_db_prep_value")
    return can_be_looked_up(each) and not converts_only_when_saved


def _searchable(each: models.Field, in_column: Any) -> Any:
    """The model's value that finds this value of the column. None if there is none, as for "A" where all is lower."""
    if in_column is None or not converts_values(each):
        return in_column
    try:
        value = model_value(each, in_column)
    except NotRestorable:
        return None
    return value if column_value(each, value) == in_column else None


def _text(fields: Sequence[models.Field], values: Key) -> str:
    return json.dumps(
        [[each.attname, _spelling(column_value(each, value))] for each, value in zip(fields, values, strict=True)]
    )


def _spelling(value: Any) -> str:
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat()
    if isinstance(value, Decimal) and value.is_finite():
        numerator, denominator = value.as_integer_ratio()  # normalize() would round a long one
        return f"{numerator}/{denominator}"
    if isinstance(value, bytes | memoryview):
        return value.hex()
    return str(value)
