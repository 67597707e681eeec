"""Counts the records of a correction or a sync, and foresees which of them the table would refuse."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack

from batchadmin import check_progress
from batchadmin.engine.corrections.comparison import Comparison
from batchadmin.engine.corrections.new_parents import count_records_with_new_parents, has_new_parent
from batchadmin.engine.corrections.related_rows import ChildConstraints
from batchadmin.engine.stored_rows.scan import Record
from batchadmin.items.tables.fetch import Key, Row
from batchadmin.items.tables.foresight import Foresight
from batchadmin.items.tables.related.lists import without_lists
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.repository import ledger
from batchadmin.spill import DiskDict
from batchadmin.text import quoted


def count_records(comparison: Comparison) -> None:
    scan = comparison.scan
    effect = comparison.effect
    effect.counts["unchanged"] = scan.counts[ledger.PRESENT]
    effect.counts["filtered"] = scan.counts[ledger.FILTERED]
    with ExitStack() as stack:
        table = comparison.table
        checks: list[_Constraints | ChildConstraints] = []
        if table and not scan.has_made_up_ids:
            checks.append(stack.enter_context(_Constraints(comparison, table)))
            if table.target.children:
                checks.append(stack.enter_context(ChildConstraints(comparison, table, table.target.children)))
        check_progress.begin("Trying the new and changed rows")
        done = 0
        for page in scan.records.pages():
            check_progress.advance(done, len(scan.records))
            done += len(page)
            records = [record for record in page if record.number not in comparison.unchanged]
            effect.counts["unchanged"] += len(page) - len(records)
            problems: dict[int, str] = {}
            for check in checks:
                problems |= check.problems([record for record in records if record.number not in problems])
            refused = [record for record in records if record.number in problems]
            scan.bad.extend([record.refused(problems[record.number]) for record in refused])
            for record in records:
                if record.number not in problems:
                    _count(comparison, record)
    count_records_with_new_parents(comparison)
    for bad in scan.bad:
        if has_new_parent(comparison, bad):
            continue
        example = f"{bad.place}: {bad.reason}"
        effect.add("rejected", bad.key, example, where=bad.place, reason=bad.reason, changes_table=False)


def _count(comparison: Comparison, record: Record) -> None:
    effect = comparison.effect
    where = record.place if effect.on_difference else ""
    example = None
    if record.change is None:
        if record.values and not comparison.step.chunk_writer.has_natural_key:
            example = effect.example_of("added", record.key, record.values)
        effect.add("added", record.key, example, after=record.values, where=where)
        return
    before, after = record.change
    if effect.wants_example("changed"):
        example = f"{quoted(record.key)} ({effect.describe(before, after)})"
    effect.add("changed", record.key, example, before=before, after=after, where=where)


class _Constraints(ExitStack):
    """Give it the records in their order: a unique value is free only once the record that changes it has come."""

    def __init__(self, comparison: Comparison, table: TableRows) -> None:
        super().__init__()
        self._comparison = comparison
        self._table = table
        provenance = table.target.provenance
        self._stamp = {provenance.attname: table.target.stamp(comparison.run.manifest.id)} if provenance else {}
        self._unique_names = table.target.unique_names - {*table.keys.names}
        self._vacated = self.enter_context(DiskDict[bool]())
        rehearses = not table.save  # otherwise the dry run has validated each row
        self._foresight = self.enter_context(Foresight(table.model, self._giving_way, rehearses=rehearses))

    def problems(self, records: Sequence[Record]) -> dict[int, str]:
        """By record number."""
        problems: dict[int, str] = {}
        for batch in self._batches(records):
            found = self._foresight.problems(self._as_rows(batch))
            problems |= {batch[position].number: problem for position, problem in found.items()}
            last = batch[-1]
            if self._frees_a_value(last) and last.number not in problems:
                self._vacated.update({last.key: True})
        return problems

    def _batches(self, records: Sequence[Record]) -> Iterator[Sequence[Record]]:
        """Splits the records after each one that frees a unique value."""
        start = 0
        for stop, record in enumerate(records, 1):
            if stop == len(records) or self._frees_a_value(record):
                yield records[start:stop]
                start = stop

    def _frees_a_value(self, record: Record) -> bool:
        if record.change is None:
            return False
        before, after = record.change
        return any(before[name] != after[name] for name in self._unique_names & after.keys())

    def _as_rows(self, records: Sequence[Record]) -> list[tuple[Key | None, Row]]:
        stored = self._table.primary_keys_by_key([record.key for record in records if record.change])
        rows: list[tuple[Key | None, Row]] = []
        for record in records:
            values = without_lists(record.values)
            if record.change and record.key in stored:
                # Its key stays as it is, and so cannot clash.
                changing = record.change[1].keys() - self._table.keys.names
                supplied = {name: value for name, value in values.items() if name in changing}
                rows.append((stored[record.key], supplied | self._stamp))
            else:
                rows.append((None, values | self._stamp))
        return rows

    def _giving_way(self, primary_keys: Sequence[Key]) -> Collection[Key]:
        rows = self._table.with_primary_keys(primary_keys)
        keys = [row.key for row in rows]
        gone = {*self._comparison.to_remove.among(keys), *self._vacated.among(keys)}
        return {row.primary_key for row in rows if row.key in gone}
