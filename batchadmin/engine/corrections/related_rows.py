"""The part of a correction or a sync that concerns the child rows and links of its records."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from django.db import models

from batchadmin.engine.corrections.comparison import Comparison
from batchadmin.engine.corrections.repeats import ways_past_a_second_call
from batchadmin.engine.stored_rows.other_loads import OtherLoads, other_writer_of, recorded_names
from batchadmin.engine.stored_rows.scan import Record
from batchadmin.engine.stored_rows.side_effects import OutsideCalls
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables.bulk_write import defaults_for
from batchadmin.items.tables.fetch import Key
from batchadmin.items.tables.foresight import Foresight
from batchadmin.items.tables.related.lists import RelatedList
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.repository import loads
from batchadmin.spill import DiskDict
from batchadmin.ways_forward import ByHand, Undo


def include_lists(comparison: Comparison) -> None:
    """Call it after the scan. A list that no record gives, here or in an ancestor, belongs to someone else."""
    table = comparison.table
    if table is None:
        return
    ancestors = loads.of_instances(table.table, [each.pk for each in comparison.ancestors])
    names = comparison.scan.names | recorded_names(ancestors)
    if table.target.children:
        names.add(table.target.children.label)
    comparison.rows = comparison.table = table.including(names)


def refuse_if_others_rely_on_lists(comparison: Comparison) -> None:
    """The history of a list's own table does not say which record a row of it belongs to."""
    table = comparison.table
    since = comparison.ancestors[0].created_at
    if table is None:
        return
    if comparison.to_remove or comparison.effect.count("changed"):
        user = OtherLoads(table, comparison.chain, since).with_rows_in_lists()
        if user:
            comparison.refuse(
                f"The correction would change rows of {table.table}, which {comparison.name_of(user)} has since "
                "matched as child rows or links of its own records.",
                [Undo(user.pk, wording="undo that first, with {flag}")],
            )
    for related in table.lists:
        if not any(_rows_going(comparison, related)):
            continue
        other = other_writer_of(related, since)
        if other:
            comparison.refuse(
                f"The correction would remove rows of {related.table}, which {comparison.name_of(other)} has "
                "written too.",
                [Undo(other.pk, wording="undo that first, with {flag}"), ByHand("leave those records as they were")],
            )
        _refuse_second_calls(comparison, related)


def _refuse_second_calls(comparison: Comparison, related: RelatedList) -> None:
    listed = TableRows.of_list(related, None)
    with OutsideCalls(listed, since=comparison.ancestors[0].created_at) as calls:
        if not calls:
            return
        for primary_keys in _rows_going(comparison, related):
            for step, _ in calls.losing_their_key(listed.with_primary_keys(primary_keys), {}):
                comparison.refuse(
                    f"Step {step.name} has made its call for a row of {related.table} that the correction would "
                    "remove, so the call could be made again.",
                    ways_past_a_second_call(step.name),
                )
                return


def _rows_going(comparison: Comparison, related: RelatedList) -> Iterator[list[Key]]:
    """The primary keys of the list's rows that would be removed, in pages.

    A preview gives a row that stays as it is stored, and a new one as its record has it.
    """
    for rows in comparison.rows_to_remove():
        yield [related.primary_key_of(listed) for row in rows for listed in row.values[related.label]]
    for records in comparison.scan.records.pages():
        changes = [record.change for record in records if record.change and related.label in record.change[0]]
        yield [
            related.primary_key_of(listed)
            for before, after in changes
            for listed in before[related.label]
            if listed not in after[related.label]
        ]


class ChildConstraints(ExitStack):
    """Foresees which records have a child row that its table would refuse. Give it the records in their order."""

    def __init__(self, comparison: Comparison, table: TableRows, children: RelatedList) -> None:
        super().__init__()
        self._comparison = comparison
        self._table = table
        self._children = children
        self._replacing = self.enter_context(DiskDict[bool]())  # the keys of the records that change their list
        self._foresight = self.enter_context(Foresight(children.model, self._giving_way, rehearses=not table.save))

    def problems(self, records: Sequence[Record]) -> dict[int, str]:
        """By record number."""
        children = self._children
        writing = [each for each in records if children.label in (each.change[1] if each.change else each.values)]
        changing = [record.key for record in writing if record.change]
        self._replacing.update(dict.fromkeys(changing, True))
        stored = self._table.find(changing)
        places = []
        rows = []
        for record in writing:
            parent = {children.foreign_key.attname: self._parent_value(record, stored.get(record.key))}
            for index, child in enumerate(record.values[children.label]):
                places.append((record.number, index))
                rows.append((None, {**child, **parent}))
        problems: dict[int, str] = {}
        for position, problem in self._foresight.problems(rows).items():
            number, index = places[position]
            problems.setdefault(number, f"{children.place_of(index)}: {problem}")
        return problems

    def _parent_value(self, record: Record, stored: StoredRow | None) -> Any:
        """A new row has no automatic id yet, so it gets one that no other row has."""
        target = self._children.foreign_key.target_field
        if stored:
            return self._table.parent_values(self._children, [stored])[0]
        if target.attname in record.values:
            return record.values[target.attname]
        if isinstance(target, models.IntegerField):
            return -record.number
        return defaults_for(target, 1)[0]

    def _giving_way(self, primary_keys: Sequence[Key]) -> Collection[Key]:
        parents = self._table.parents_of(self._children, primary_keys)
        keys = {row.primary_key: row.key for row in self._table.with_primary_keys(list(set(parents.values())))}
        gone = {*self._comparison.to_remove.among(keys.values()), *self._replacing.among(keys.values())}
        return {key for key, parent in parents.items() if keys.get(parent) in gone}
