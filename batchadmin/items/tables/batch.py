"""What the two ways of loading a table share: the records that they are given, and how they report on them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from django.db import DatabaseError, connections, models, router, transaction

from batchadmin import db
from batchadmin.db import TableTraits
from batchadmin.error_causes import is_refused_row
from batchadmin.errors import ConstraintViolation, RecordConflict, RecordError
from batchadmin.items.tables.fetch import Row
from batchadmin.items.tables.matching import Change
from batchadmin.items.tables.related.lists import RelatedList
from batchadmin.items.values.columns import Columns, as_dicts, picked


@dataclass(frozen=True)
class Batch:
    """Records with checked values, held by column. Each is known by its position."""

    columns: Columns
    length: int
    # By position, the fields that a record leaves out. Its columns hold their defaults, which only a new row gets.
    absent: Mapping[int, Collection[str]] = field(default_factory=dict)
    # By position, the fields that a record left out and its item no longer has, with the values that stood in.
    dropped: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)
    # For each list of child rows or links, the rows of the records that give it, by position.
    lists: Mapping[RelatedList, Mapping[int, Any]] = field(default_factory=dict)
    # By position, why a record's list is bad.
    errors: Mapping[int, RecordError] = field(default_factory=dict)

    @property
    def parent_fields(self) -> list[str]:
        """Those by which the rows of its lists refer to a record's row."""
        return [related.parent_field for related in self.lists]

    def lists_at(self, position: int) -> Row:
        return {related.label: given[position] for related, given in self.lists.items() if position in given}

    def columns_at(self, positions: Sequence[int]) -> Columns:
        return {name: picked(values, positions) for name, values in self.columns.items()}

    def rows_at(self, positions: Sequence[int]) -> list[Row]:
        return as_dicts(self.columns_at(positions))

    def supplied(self, position: int, row: Row) -> Row:
        """The values that the record itself gives."""
        if position not in self.absent:
            return row
        return {name: value for name, value in row.items() if name not in self.absent[position]}

    def doubt_about(self, position: int, record: Row, changing: Collection[str]) -> RecordConflict | None:
        """Rejects a record whose update may come from a default, and not from the file.

        The reader fills in a field that a record leaves out. If a processor then renames that field, we cannot tell the
        filled-in value from one that the record really gives.
        """
        for absent_name, stand_in in self.dropped.get(position, {}).items():
            values = {**record, **{related.name: given.get(position) for related, given in self.lists.items()}}
            for name in changing:
                if type(values[name]) is type(stand_in) and values[name] == stand_in:
                    return RecordConflict(
                        f"it lacks {absent_name}, so the {name} from the processor may be only a default, which "
                        "would replace the stored value; "
                        f"give {absent_name} in the file, or have the processor leave {name} out"
                    )
        return None


class BatchOutcomes(Protocol):
    """Is told, by position, of each record that is not simply inserted."""

    def present(self, positions: Sequence[int]) -> None: ...

    def amended(self, position: int, change: Change) -> None: ...

    def rejected(self, position: int, error: RecordError) -> None: ...

    def keyed(self, position: int, record: Row) -> None:
        """The record with the key under which it is stored, if `save()` has changed that."""

    @property
    def has_too_many_rejects(self) -> bool:
        """Once this is true the chunk cannot commit, so the rest of it need not be looked at."""


def not_stored() -> ConstraintViolation:
    return ConstraintViolation("the table did not take it: a trigger, a rule or the model's save() dropped it")


def not_changed() -> ConstraintViolation:
    return ConstraintViolation("the row stayed as it was: a trigger, a rule or the model's save() undid the change")


def violation_from(error: Exception) -> ConstraintViolation:
    """Keeps only the first line of the database's message, since the later ones repeat the row's values."""
    violation = ConstraintViolation(str(error).partition("\n")[0])
    violation.__cause__ = error
    return violation


def attempt(alias: str, write: Callable[[], None]) -> ConstraintViolation | None:
    """If the table refuses any of the rows, it undoes the write and returns the cause."""
    try:
        with transaction.atomic(alias):
            write()
    except ConstraintViolation as violation:
        return violation
    except DatabaseError as error:
        if not is_refused_row(error):
            raise
        return violation_from(error)
    return None


def check_deferred(model: type[models.Model], table: TableTraits) -> None:
    """Checks deferred constraints now, while an error can still be traced to a record.

    SQLite has no deferred triggers, and ignores deferrable constraints.
    """
    connection = connections[router.db_for_write(model)]
    may_defer = table.has_triggers or any(getattr(each, "deferrable", None) for each in model._meta.constraints)
    if may_defer and db.backend(connection.alias).CAN_DEFER_CONSTRAINTS:
        connection.check_constraints()
