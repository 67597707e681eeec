"""Notices that most of a load's records are in the table already, as when a supplier sends last month's file anew."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from django.db import models

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.steps.run import Run
from batchadmin.engine.stored_rows.by_content import content_fields
from batchadmin.items.tables.comparable import Contents
from batchadmin.items.tables.searchable import can_be_searched
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.items.values.field_rules import rule_for
from batchadmin.text import quoted

_SAMPLE_SIZE = 100
_MOST_FIELDS = 8  # so that the query stays within any database's limits
_MOST_ROWS = 20_000


class RepeatedInput:
    """Without a natural key nothing else would notice, so it looks for a sample of the records by their values."""

    def __init__(self, step: ChunkStep, run: Run) -> None:
        self._table = step.chunk_writer.target_rows
        self._record_number_field = step.chunk_reader.record_number_field
        count = run.state.manifest.count_in(step.name) if run.state.manifest else None
        self._spacing = max((count or 0) // _SAMPLE_SIZE, 1)
        self._sample: list[Mapping[str, Any]] = []

    def add(self, number: int, values: Mapping[str, Any]) -> None:
        if number % self._spacing == 0 and len(self._sample) < _SAMPLE_SIZE:
            self._sample.append(values)

    def warnings(self, counts: Mapping[str, int]) -> list[str]:
        table = self._table
        if table is None or not self._sample:
            return []
        if table.has_natural_key:
            accepted = counts["new"] + counts["present"] + counts["changed"]
            if 2 * counts["present"] <= accepted or table.target.update:  # a feed of updates repeats by design
                return []
            return [
                f"{counts['present']:,} of the {accepted:,} good records are stored already, and would be left as "
                "they are. Check that this is not a file that was imported before."
            ]
        holders = self._holders(table)
        if 2 * len(holders) <= len(self._sample):
            return []
        ((holder, _),) = Counter(holders).most_common(1)
        whose = f", most of them from manifest {quoted(holder)}" if holder else ""
        return [
            f"Of {len(self._sample):,} records that were sampled, {len(holders):,} are the same as rows that are "
            f"stored already{whose}. The table has no key to find them by, so they would be stored a second time."
        ]

    def _holders(self, table: TableRows) -> list[Any]:
        """For each sampled record that equals a row, that row's provenance, or None."""
        names = set.intersection(*map(set, self._sample))
        fields = [each for each in content_fields(table, names, self._record_number_field) if _is_comparable(each)]
        if not fields:
            return []
        rows = table.all_rows()
        for field in fields[:_MOST_FIELDS]:
            values = {record[field.attname] for record in self._sample}
            if None not in values:
                rows = rows.filter(**{f"{field.attname}__in": values})
        contents = Contents(fields)
        provenance = [table.target.provenance.attname] if table.target.provenance else []
        found = {}
        for row in rows.values(*contents.names, *provenance)[:_MOST_ROWS]:
            found[contents.of_row(row)] = row[provenance[0]] if provenance else None
        return [found[digest] for digest in map(contents.of_record, self._sample) if digest in found]


def _is_comparable(field: models.Field) -> bool:
    return can_be_searched(field) and rule_for(field).gives_immutable_values
