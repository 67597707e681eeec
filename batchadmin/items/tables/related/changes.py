"""Compares the lists that records give with the stored ones, and finds what would keep a change from being made."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from batchadmin.errors import ConstraintViolation, RecordError
from batchadmin.items.tables.batch import Batch
from batchadmin.items.tables.comparable import Contents
from batchadmin.items.tables.fetch import Row
from batchadmin.items.tables.foresight import missing_parents
from batchadmin.items.tables.matching import NEW_VALUE, Change
from batchadmin.items.tables.references import References
from batchadmin.items.tables.related.lists import RelatedList
from batchadmin.items.values.custom_fields import converts_values, shown


@dataclass
class ListChange:
    """What makes one stored list equal to a record's. The rows that both have stay as they are."""

    related: RelatedList
    position: int  # of the record
    parent: Any  # the value by which the rows refer to it, or None while it is not stored
    removed: list[Row]
    added: dict[int, Row]  # by index in the record's list

    def __bool__(self) -> bool:
        return bool(self.removed or self.added)

    def row_at(self, index: int) -> Row:
        return {**self.added[index], self.related.foreign_key.attname: self.parent}


def unmatched(
    related: RelatedList, stored: Sequence[Row], given: Mapping[int, Row]
) -> tuple[list[Row], dict[int, Row]]:
    """The rows of each side that the other lacks. They are matched by the given fields, counting duplicates."""
    left = dict(enumerate(stored))
    added = dict(given)
    if not stored:
        return [], added
    sets_of_names = dict.fromkeys(frozenset(row) for row in given.values())
    # A row that gives more fields has fewer rows to choose from, so it chooses first.
    for names in sorted(sets_of_names, key=len, reverse=True):
        contents = Contents([field for field in related.other_fields if field.attname in names])
        free = defaultdict(list)
        for number, row in reversed(left.items()):
            free[contents.of_row(row)].append(number)
        for index, row in given.items():
            equal = free.get(contents.of_record(row)) if row.keys() == names else None
            if equal:
                del left[equal.pop()]
                del added[index]
    return list(left.values()), added


def changes_for(batch: Batch, parents: Mapping[int, Row | None], *, lock: bool) -> list[ListChange]:
    """`parents` has, by position, each record's stored row if there is one. Equal lists are left out."""
    changes = []
    for related, given in batch.lists.items():
        values = {at: row[related.parent_field] if row else None for at, row in parents.items() if at in given}
        stored = related.stored((value for value in values.values() if value is not None), lock=lock)
        for position, parent in values.items():
            removed, added = unmatched(related, stored.get(parent, []), dict(enumerate(given[position])))
            changes.append(ListChange(related, position, parent, removed, added))
    return [change for change in changes if change]


def by_list(changes: Iterable[ListChange]) -> dict[RelatedList, list[ListChange]]:
    grouped = defaultdict(list)
    for change in changes:
        grouped[change.related].append(change)
    return grouped


def problems_with(changes: Iterable[ListChange]) -> dict[int, RecordError]:
    """By the record's position, why its lists cannot be changed.

    Django defers foreign keys to the commit, where an error could not be traced to a record.
    """
    problems: dict[int, RecordError] = {}
    for related, alike in by_list(changes).items():
        problems = _referred_to(related, alike) | _orphans(related, alike) | problems
    return problems


def _orphans(related: RelatedList, changes: Sequence[ListChange]) -> dict[int, RecordError]:
    places = [(change.position, index) for change in changes for index in change.added]
    rows = [row for change in changes for row in change.added.values()]
    problems: dict[int, RecordError] = {}
    for number, foreign_key, value in missing_parents(related.model, rows):
        position, index = places[number]
        where = related.name if related.link else f"{related.place_of(index)}: {foreign_key.name}"
        kind = foreign_key.target_field.model._meta.verbose_name
        orphan = ConstraintViolation(f"{where}: there is no {kind} {shown(foreign_key, value)}")
        problems.setdefault(position, orphan.for_lack_of_parent())
    return problems


def _referred_to(related: RelatedList, changes: Sequence[ListChange]) -> dict[int, RecordError]:
    positions = {related.primary_key_of(row): change.position for change in changes for row in change.removed}
    if not positions:
        return {}
    return {
        positions[reference.row]: ConstraintViolation(
            f"one of its stored {related.name} would be removed, but a row of {reference.table} refers to it"
        )
        for reference in References(related.model).to(list(positions))
    }


def lists_for_history(changes: Iterable[ListChange]) -> dict[int, Row]:
    """By position, the lists that these changes are made to, as they are now."""
    lists: dict[int, Row] = defaultdict(dict)
    for related, alike in by_list(changes).items():
        stored = related.for_history(change.parent for change in alike)
        for change in alike:
            lists[change.position][related.label] = stored.get(change.parent, [])
    return lists


def expected_lists(changes: Sequence[ListChange]) -> dict[int, Change]:
    """By the record's position, its lists before and after. This is for a preview, which has no new rows to read."""
    expected = {position: Change(lists, {}) for position, lists in lists_for_history(changes).items()}
    for change in changes:
        related = change.related
        removed = set(map(related.primary_key_of, change.removed))
        kept = [
            row for row in expected[change.position].before[related.label] if related.primary_key_of(row) not in removed
        ]
        converted = {field.attname: NEW_VALUE for field in related.other_fields if converts_values(field)}
        added = [{name: converted.get(name, value) for name, value in row.items()} for row in change.added.values()]
        expected[change.position].after[related.label] = [*kept, *added]
    return expected
